#include "cli/validate_framework.h"

#include <chrono>

#include "cli/scenario_files.h"
#include "cli/validate_events.h"
#include "cli/validate_work.h"
#include "property_tests/script_run.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

using formats::InputError;
using harness::python::ForkServer;
using harness::python::Launcher;
using harness::python::RankSelection;
using harness::validation::export_folders;
using harness::validation::Validation;

// The simulated side's, and then the real one's.
using Servers = std::array<std::unique_ptr<ForkServer>, 2>;
using SideRun = std::function<harness::Report(size_t side, const harness::OnObserved&)>;

bool names_a_script(const CommonArguments& common, const ValidateArguments& arguments) {
  if (arguments.paths.empty()) return !arguments.cases && !common.passed_on.empty();
  return arguments.paths[0].ends_with(".py");
}

void refuse_given(std::initializer_list<std::pair<const char*, bool>> flags, const char* reason) {
  for (const auto& [flag, is_given] : flags) {
    if (is_given) throw InputError({flag}, reason);
  }
}

void require_fit_of_launcher(const Launcher& launcher, const CommonArguments& common,
                             const ValidateArguments& arguments) {
  if (launcher.is_on_one_machine()) return;
  if (launcher.ranks_per_machine % arguments.overrides.ranks_per_node.value_or(1) != 0) {
    throw InputError({"--ranks-per-node"},
                     concat("must divide the ", launcher.ranks_per_machine, " processes that ",
                            launcher.name, " has started on each machine"));
  }
  if (names_a_script(common, arguments) && !(arguments.allows_writes && arguments.allows_network)) {
    throw InputError({"validate"},
                     "on several machines a script cannot be kept from your files or the network; "
                     "give --allow-writes and --allow-network");
  }
}

void require_flags_for_framework(const CommonArguments& common,
                                 const ValidateArguments& arguments) {
  refuse_given(
      {{"--backend", arguments.backend == "mpi"},
       {"--device", arguments.device && (arguments.device == "cuda") != arguments.uses_nccl()}},
      "a framework is validated over gloo on CPUs, or over nccl on GPUs");
  refuse_given(
      {{"--hostfile", arguments.hostfile.has_value()},
       {"--processes", arguments.processes.has_value()},
       {"validate", mpi::World::is_launched() && !Launcher::find()}},
      "to place a framework's ranks, start this command with Open MPI's mpirun or torchrun");
  refuse_given({{"--cases", arguments.cases.has_value()}}, "is for our engine");
  if (names_a_script(common, arguments)) {
    if (arguments.paths.size() > 1)
      throw InputError({arguments.paths[1]}, "a script's own arguments come after --");
    refuse_given({{"--hpz", arguments.overrides.hpz.has_value()},
                  {"--auto", !arguments.overrides.trainer.empty()},
                  {"--target", common.target == "engine"}},
                 "a script brings its own framework and configuration");
    return;
  }
  if (arguments.paths.empty())
    throw InputError({"validate"}, "expected scenario files or a script");
  if (common.on_engine()) throw InputError({"--backend"}, "gloo needs --target deepspeed or fsdp2");
  refuse_script_flags(arguments);
  refuse_given({{"--", !common.passed_on.empty()}}, "is for a script");
}

// One `validate` of a framework, on process 0 if a launcher has started it.
struct Request {
  void make_real(ForkServer& server) const {
    server.use_backend(arguments.uses_nccl() ? "nccl" : "gloo");
    if (launcher) server.meet(*launcher, common.folder(), Seconds(arguments.timeout_seconds));
  }
  // What takes another start of the program to the same ranks.
  std::string launchers_words() const {
    if (!launcher) return "";
    return launcher->name == "mpirun"
               ? concat("mpirun -n ", launcher->processes, " ")
               : concat("torchrun --no-python --nproc-per-node ", launcher->processes, " ");
  }
  std::string launchers_limit() const {
    return concat(launcher.value().name, " has started ", launcher.value().processes);
  }

  CommonArguments common;
  ValidateArguments arguments;
  std::optional<Launcher> launcher;
  ValidateOutput& output;
};

void compare_sides(const Request& request, const SideRun& run, const std::string& replay) {
  const auto begin = std::chrono::steady_clock::now();
  const auto side = [&](size_t number) {
    return
        [&run, number](const harness::OnObserved& on_observed) { return run(number, on_observed); };
  };
  const bool is_on_gpus = request.arguments.uses_nccl();
  Validation validation = harness::validation::run_in_lockstep(side(0), side(1), is_on_gpus);
  validation.real.note(concat("over ", is_on_gpus ? "NCCL" : "Gloo",
                              ", collectives are not seen, so only the simulated run checks their "
                              "buffers, streams and traffic"));
  ValidateEvent event =
      event_of(validation, Seconds(std::chrono::steady_clock::now() - begin).count());
  event["replay"] = request.launchers_words() + replay;
  if (validation.simulated.is_config_refused) event["refusal"] = validation.simulated.obstacle();
  request.output.show(event);
}

void validate_script(const Request& request) {
  const auto& [given, arguments, launcher, output] = request;
  CommonArguments common = given;
  common.passed_on.insert(common.passed_on.begin(), arguments.paths.begin(), arguments.paths.end());
  scenarios::Overrides flags = arguments.overrides;
  if (launcher && !flags.dp) flags.dp = launcher->processes;
  if (launcher && flags.dp > launcher->processes)
    throw InputError({"--dp"},
                     concat("is ", flags.dp.value(), ", and ", request.launchers_limit()));
  Servers servers;
  std::array<harness::python::Launch, 2> launches;
  for (size_t side = 0; side < launches.size(); ++side) {
    harness::python::Launch& launch =
        launches[side] = {.steps = arguments.steps,
                          .seed = flags.seed.value_or(0),
                          .selection = {.kind = RankSelection::Kind::all},
                          .jobs = common.jobs,
                          .allows_writes = arguments.allows_writes,
                          .prefers_own_files = side == 0,
                          .allows_network = arguments.allows_network,
                          .logs = common.folder() / export_folders[side] / "logs",
                          .is_quiet = true};
    launch.timeout_seconds = std::max(launch.timeout_seconds, arguments.timeout_seconds);
    servers[side] = read_job_command(common, {flags.dp, flags.ranks_per_node}, launch);
    replace_logs(common, launch);
    if (!servers[side]) servers[side] = start_script_server(common);
  }
  request.make_real(*servers[1]);
  const auto run = [&](size_t side, const harness::OnObserved& on_observed) {
    const auto share_and_show = [&](const scenarios::Job& job,
                                    const harness::Observation& observed) {
      if (side == 0) servers[1]->take_miniatures_of(*servers[0]);
      on_observed(job, observed);
    };
    return run_script(*servers[side], launches[side], {.on_observed = share_and_show});
  };
  compare_sides(request, run, command_line_of(given));
}

harness::Report run_task(const Task& task, ForkServer& server, const harness::RunOptions& options) {
  const RankSelection all{.kind = RankSelection::Kind::all};
  const std::string& file = task.scenario.file;
  harness::Report report{.dp = task.scenario.job.dp()};
  if (task.script_case) {
    report =
        fuzz::run_written_script(fuzz::script_of(*task.script_case, {file}, server),
                                 *task.script_case, all, options.jobs, server, options.on_observed);
  } else if (task.scenario.faults.list.empty()) {
    report = run_on_framework(server, task.scenario, all, options);
  } else {
    report.note(report.results.undecided =
                    "faults cannot be injected into a framework's real ranks");
  }
  report.scenario = file;
  return report;
}

void validate_scenarios(const Request& request) {
  const CommonArguments& common = request.common;
  const ValidateArguments& arguments = request.arguments;
  const std::vector<Task> tasks =
      prepare_tasks(common, arguments.paths, arguments.overrides, export_folders);
  for (const Task& task : tasks) {
    if (task.script_case && (arguments.uses_nccl() || request.launcher)) {
      throw InputError({task.scenario.file},
                       "a script case is validated over gloo, without a launcher; the script that "
                       "`reproduce` writes of it also runs on GPUs");
    }
  }
  if (request.launcher)
    require_processes(tasks, request.launcher->processes, request.launchers_limit());
  const Servers servers{std::make_unique<ForkServer>(common.target),
                        std::make_unique<ForkServer>(common.target)};
  request.make_real(*servers[1]);
  for (const Task& task : tasks) {
    const auto run = [&](size_t side, const harness::OnObserved& on_observed) {
      return run_task(task, *servers[side],
                      {.jobs = common.jobs,
                       .out = task.out / export_folders[side],
                       .on_observed = on_observed});
    };
    compare_sides(request, run,
                  concat(shell_word(common.program), " validate ", shell_word(task.scenario.file),
                         flags_of(arguments.overrides), target_flag(common),
                         arguments.uses_nccl() ? " --backend nccl" : ""));
  }
}

}  // namespace

bool is_for_framework(const CommonArguments& common, const ValidateArguments& arguments) {
  return arguments.backend == "gloo" || !common.on_engine() || names_a_script(common, arguments);
}

void refuse_script_flags(const ValidateArguments& arguments) {
  refuse_given({{"--steps", arguments.steps.has_value()},
                {"--allow-writes", arguments.allows_writes},
                {"--allow-network", arguments.allows_network}},
               "is for a script");
}

ExitCode validate_on_framework(const CommonArguments& common, const ValidateArguments& arguments) {
  const std::optional<Launcher> launcher = Launcher::find();
  if (launcher && launcher->rank > 0)
    return run_ranks(*launcher, common.folder()) ? ExitCode::pass : ExitCode::inconclusive;
  require_flags_for_framework(common, arguments);
  ValidateOutput output(common, arguments);
  Request request{common, arguments, launcher, output};
  if (launcher) require_fit_of_launcher(*launcher, common, arguments);
  if (launcher && !launcher->is_on_one_machine() && !arguments.overrides.ranks_per_node)
    request.arguments.overrides.ranks_per_node = launcher->ranks_per_machine;
  (names_a_script(common, arguments) ? validate_script : validate_scenarios)(request);
  output.show(event_of(harness::validation::JobEnd{}));
  return output.conclude();
}

}  // namespace shardsim::cli
