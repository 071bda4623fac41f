#include <sched.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>

#include "bridge/host.h"
#include "cli/fuzz_command.h"
#include "cli/interrupt.h"
#include "cli/launch_command.h"
#include "cli/run_command.h"
#include "cli/sweep_command.h"
#include "cli/validate_command.h"
#include "formats/input_error.h"
#include "property_tests/worker.h"
#include "sim/cluster.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

constexpr int max_jobs = 1024;

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void describe_target(CLI::App& command, std::string& target) {
  const bool takes_engine = command.get_name() != "launch";
  const bool takes_deepspeed = command.get_name() != "sweep" && command.get_name() != "validate";
  const std::string choices =
      !takes_deepspeed
          ? "engine"
          : concat(takes_engine ? "engine, " : "",
                   "deepspeed (the installed one), deepspeed==VERSION or deepspeed@CHECKOUT");
  command.add_option("--target", target, choices)->check([=](const std::string& given) {
    const bool fits =
        given == "engine" ? takes_engine : takes_deepspeed && bridge::names_deepspeed(given);
    return fits ? "" : concat("expected ", choices, ", found ", given);
  });
}

void describe_common(CLI::App& command, CommonArguments& common) {
  command.add_option("--jobs", common.jobs, "Cores to use (default: all)")
      ->check(CLI::Range(1, max_jobs));
  command
      .add_option("--out", common.out,
                  "Folder for report.json, and for other files in place of out/")
      ->type_name("DIR");
  describe_target(command, common.target);
  command.add_flag("--json", common.json, "Print only the report, as JSON");
}

void describe_overrides(CLI::App& command, scenarios::Overrides& overrides) {
  const CLI::Range ranks(1, sim::max_ranks);
  command.add_option("--dp", overrides.dp, "Number of ranks, in place of the file's")->check(ranks);
  command.add_option("--hpz", overrides.hpz, "Ranks in an hpZ group; 1 is off")->check(ranks);
  command
      .add_option("--ranks-per-node", overrides.ranks_per_node,
                  "Size of a node, in place of the file's")
      ->check(ranks);
  command.add_option("--seed", overrides.seed, "Seed, in place of the file's")
      ->check(CLI::Range(int64_t{0}, formats::Value::max_integer).description(""));
}

void describe_reach(CLI::App& command, bridge::Reach& reach) {
  command.add_option("--ranks", reach.ranks, "Really run only these and rank 0, such as 15,2047")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(0, sim::max_ranks - 1));
  command.add_flag("--errors-only", reach.errors_only, "Check no values, and pass without them");
}

void describe_run(CLI::App& run, RunArguments& arguments) {
  run.add_option("FILE", arguments.paths, "Scenario files, or folders of them")->required();
  describe_overrides(run, arguments.overrides);
  describe_reach(run, arguments.reach);
  run.add_option("--device", arguments.device, "With cuda, the ranks share one GPU")
      ->check(CLI::IsMember({"cpu", "cuda"}));
}

void describe_sweep(CLI::App& sweep, SweepArguments& arguments) {
  sweep.add_option("FILE", arguments.path, "A scenario")->required();
  sweep.add_option("--fault", arguments.fault, "The kind of fault")
      ->required()
      ->check(CLI::IsMember(
          std::vector<std::string>(sim::fault_names.begin(), sim::fault_names.end())));
  sweep.add_option("--ranks", arguments.ranks, "Strike only these, such as 0,37")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(0, sim::max_ranks - 1));
  describe_overrides(sweep, arguments.overrides);
}

CLI::Validator time_with_unit() {
  const std::map<std::string, double> units{{"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
  return CLI::AsNumberWithUnit(units).description("");
}

void describe_fuzz(CLI::App& fuzz, FuzzArguments& arguments) {
  fuzz.add_option("--time", arguments.seconds,
                  "How long to run, such as 90s, 10m or 2h (default: 60s)")
      ->transform(time_with_unit())
      ->check(CLI::Range(1e-3, 1e9).description(""))
      ->type_name("TIME");
  fuzz.add_option("--cases", arguments.cases, "How many cases to run")
      ->check(CLI::Range(int64_t{1}, formats::Value::max_integer).description(""));
  fuzz.add_option("--seed", arguments.seed, "Picks the cases (default: 0)")
      ->check(CLI::Range(int64_t{0}, formats::Value::max_integer).description(""));
  fuzz.add_option("--baseline", arguments.baseline,
                  "An earlier campaign's report.json; only other findings fail")
      ->type_name("FILE");
  fuzz.add_flag("--fail-fast", arguments.until_first_failure, "Stop at the first failure");
}

void describe_shrink(CLI::App& shrink, ShrinkArguments& arguments) {
  shrink.add_option("FILE", arguments.path, "A scenario that fails")->required();
}

void describe_validate(CLI::App& validate, ValidateArguments& arguments) {
  validate.add_option("FILE", arguments.paths, "Scenario files, or folders of them");
  validate.add_option("--cases", arguments.cases, "Generate so many scenarios instead, by --seed")
      ->check(CLI::Range(int64_t{1}, formats::Value::max_integer).description(""));
  validate
      .add_option("--backend", arguments.backend, "What carries the collectives (default: mpi)")
      ->check(CLI::IsMember({"mpi", "nccl"}));
  validate.add_option("--device", arguments.device, "With mpi and cuda, ranks may share a GPU")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  describe_overrides(validate, arguments.overrides);
  validate
      .add_option("--processes", arguments.processes,
                  "The most that a restart or a case may take (default: 16, or the GPUs)")
      ->check(CLI::Range(1, sim::max_ranks));
  validate
      .add_option("--timeout", arguments.timeout_seconds,
                  "How long a real rank may be late (default: 60s)")
      ->transform(time_with_unit())
      ->check(CLI::Range(1.0, 1e9).description(""))
      ->type_name("TIME");
  validate.add_option("--hostfile", arguments.hostfile, "For mpirun")->type_name("FILE");
  validate.add_flag("--relay", arguments.relays)->group("");
  validate.footer("Arguments after -- go to mpirun.");
}

void describe_launch(CLI::App& command, LaunchArguments& arguments) {
  bridge::Launch& launch = arguments.launch;
  const CLI::Range ranks(1, sim::max_ranks);
  const CLI::Validator count = CLI::Range(int64_t{0}, formats::Value::max_integer).description("");
  command.add_option("--dp", launch.topology.ranks, "Number of ranks")->required()->check(ranks);
  command
      .add_option("--ranks-per-node", launch.topology.ranks_per_node, "Size of a node (default: 8)")
      ->check(ranks);
  command.add_option("--seed", launch.seed, "For the generators and the poison (default: 0)")
      ->check(count);
  command
      .add_option("--fault", arguments.faults, "As in a scenario: 'kind: crash, rank: 3, step: 1'")
      ->allow_extra_args(false)
      ->type_name("FAULT");
  command
      .add_option(
          "--resume-at", launch.resume_at,
          "Kill the job after its first save from this step on, start it again, and compare")
      ->check(count)
      ->type_name("STEP");
  describe_reach(command, launch.reach);
  command
      .add_option("--timeout", launch.timeout_seconds,
                  "How long a rank may compute between collectives (default: 10m)")
      ->transform(time_with_unit())
      ->check(CLI::Range(1.0, 1e9).description(""))
      ->type_name("TIME");
  command.footer(
      "Then come the script and its own arguments: shardsim launch --dp 64 train.py --lr 0.1");
}

// Where the script stands among the arguments. All from there on is its own, whatever it looks
// like.
int script_position(const CLI::App& launch, std::span<char*> arguments) {
  size_t i = 2;
  for (; i < arguments.size() && arguments[i][0] == '-' && arguments[i] != std::string_view("--");
       ++i) {
    const CLI::Option* option = launch.get_option_no_throw(arguments[i]);
    if (option != nullptr && option->get_items_expected_max() > 0) ++i;
  }
  return static_cast<int>(std::min(i, arguments.size()));
}

ExitCode fail(ExitCode code, std::string_view message) {
  std::cerr << "shardsim: " << message << "\n";
  return code;
}

ExitCode dispatch(int argc, char** argv) {
  if (argc == 2 && argv[1] == fuzz::worker_argument) {
    fuzz::serve();
    return ExitCode::pass;
  }
  CLI::App app("Runs ZeRO-3 training on simulated ranks, and checks it against unsharded training.",
               "shardsim");
  app.footer("Exit codes: 0 pass, 1 a finding, 2 bad input, 3 inconclusive.");
  app.set_version_flag("--version", "shardsim " SHARDSIM_VERSION);
  CommonArguments common{.program = argv[0], .jobs = usable_cores()};
  if (argc > 1 && argv[1] == std::string_view("validate")) {
    char** dashes = std::find(argv, argv + argc, std::string_view("--"));
    common.given.assign(argv + 1, dashes);
    common.passed_on.assign(std::min(dashes + 1, argv + argc), argv + argc);
    argc = static_cast<int>(dashes - argv);
  }
  std::optional<std::function<ExitCode()>> chosen;
  const auto add = [&]<typename Arguments>(
                       const char* name, const char* summary,
                       void (*describe)(CLI::App&, Arguments&),
                       ExitCode (*command)(const CommonArguments&, const Arguments&)) {
    const auto arguments = std::make_shared<Arguments>();
    CLI::App& subcommand = *app.add_subcommand(name, summary);
    describe(subcommand, *arguments);
    describe_common(subcommand, common);
    subcommand.callback([&, arguments, command] {
      chosen = [&, arguments, command] { return command(common, *arguments); };
    });
  };
  add("run", "Run scenarios under every check", describe_run, run_command);
  add("fuzz", "Generate, run and shrink scenarios", describe_fuzz, fuzz_command);
  add("shrink", "Reduce a failing scenario to a smallest one that fails the same way",
      describe_shrink, shrink_command);
  add("sweep", "Inject a fault at every point where it can strike, one run each", describe_sweep,
      sweep_command);
  add("validate", "Run scenarios on real processes, and compare them with the simulator",
      describe_validate, validate_command);
  add("launch", "Run a training script of your own on simulated ranks", describe_launch,
      launch_command);
  app.require_subcommand(0, 1);
  if (argc > 1 && argv[1] == std::string_view("launch")) {
    const int script = script_position(*app.get_subcommand("launch"), std::span(argv, argc));
    const bool has_dashes = script < argc && argv[script] == std::string_view("--");
    common.passed_on.assign(argv + script + (has_dashes ? 1 : 0), argv + argc);
    argc = script;
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return ExitCode::pass;
  } catch (const CLI::ParseError& error) {
    return fail(ExitCode::bad_input, std::string(error.what()) + "; see --help");
  }
  if (!chosen) {
    return fail(ExitCode::bad_input, "expected a command, such as 'run'; see --help");
  }
  return (*chosen)();
}

ExitCode guarded_dispatch(int argc, char** argv) {
  try {
    return dispatch(argc, argv);
  } catch (const formats::InputError& error) {
    return fail(ExitCode::bad_input, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return fail(ExitCode::bad_input, error.path1().string() + ": " + error.code().message());
  } catch (const std::exception& error) {
    return fail(ExitCode::inconclusive,
                std::string("the run could not be checked: ") + error.what());
  }
}

}  // namespace
}  // namespace shardsim::cli

int main(int argc, char** argv) {
  shardsim::cli::exit_on_interrupt();
  return static_cast<int>(shardsim::cli::guarded_dispatch(argc, argv));
}
