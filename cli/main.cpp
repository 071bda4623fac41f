#include <sched.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>

#include "cli/interrupt.h"
#include "cli/run_command.h"
#include "formats/input_error.h"
#include "sim/cluster.h"

namespace shardsim::cli {
namespace {

constexpr int max_jobs = 1024;

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void describe_run(CLI::App& run, RunArguments& arguments) {
  const CLI::Range ranks(1, sim::max_ranks);
  run.add_option("FILE", arguments.paths, "Scenario files, or folders of them")->required();
  run.add_option("--dp", arguments.overrides.dp, "Number of ranks, in place of the file's")
      ->check(ranks);
  run.add_option("--hpz", arguments.overrides.hpz, "Ranks in an hpZ group; 1 is off")->check(ranks);
  run.add_option("--seed", arguments.overrides.seed, "Seed, in place of the file's")
      ->check(CLI::Range(int64_t{0}, formats::Value::max_integer).description(""));
  run.add_option("--jobs", arguments.jobs, "Ranks that run at a time (default: all cores)")
      ->check(CLI::Range(1, max_jobs));
  run.add_option("--out", arguments.out,
                 "Folder for report.json and exports (exports default to out/)")
      ->type_name("DIR");
  run.add_option("--target", "What runs the scenario")->check(CLI::IsMember({"engine"}));
  run.add_flag("--json", arguments.json, "Print only the report, as JSON");
}

ExitCode fail(ExitCode code, std::string_view message) {
  std::cerr << "shardsim: " << message << "\n";
  return code;
}

ExitCode dispatch(int argc, char** argv) {
  CLI::App app("Runs ZeRO-3 training on simulated ranks, and checks it against unsharded training.",
               "shardsim");
  app.footer("Exit codes: 0 pass, 1 a finding, 2 bad input, 3 inconclusive.");
  app.set_version_flag("--version", "shardsim " SHARDSIM_VERSION);
  RunArguments arguments{.program = argv[0], .jobs = usable_cores()};
  CLI::App* run = app.add_subcommand("run", "Run scenarios under every check");
  describe_run(*run, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return ExitCode::pass;
  } catch (const CLI::ParseError& error) {
    return fail(ExitCode::bad_input, std::string(error.what()) + "; see --help");
  }
  if (!run->parsed()) {
    return fail(ExitCode::bad_input, "expected a command, such as 'run'; see --help");
  }
  return run_command(arguments);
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
