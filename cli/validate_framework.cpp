#include "cli/validate_framework.h"

#include <chrono>

#include "cli/scenario_files.h"
#include "cli/validate_events.h"
#include "property_tests/script_run.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

using formats::InputError;
using harness::python::ForkServer;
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

void require_flags_for_gloo(const CommonArguments& common, const ValidateArguments& arguments) {
  refuse_given({{"--backend", !arguments.backend.empty() && arguments.backend != "gloo"},
                {"--device", arguments.device == "cuda"},
                {"--hostfile", arguments.hostfile.has_value()},
                {"--processes", arguments.processes.has_value()},
                {"--cases", arguments.cases.has_value()},
                {"validate", mpi::World::is_launched()}},
               "a framework is validated over Gloo, on this machine's CPUs, without mpirun");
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
  refuse_given({{"--steps", arguments.steps.has_value()}, {"--", !common.passed_on.empty()}},
               "is for a script");
}

void compare_sides(const SideRun& run, const std::string& replay, ValidateOutput& output) {
  const auto begin = std::chrono::steady_clock::now();
  const auto side = [&](size_t number) {
    return
        [&run, number](const harness::OnObserved& on_observed) { return run(number, on_observed); };
  };
  Validation validation = harness::validation::run_in_lockstep(side(0), side(1));
  validation.real.note(
      "over Gloo, collectives are not seen, so only the simulated run checks their buffers, "
      "streams and traffic");
  ValidateEvent event =
      event_of(validation, Seconds(std::chrono::steady_clock::now() - begin).count());
  event["replay"] = replay;
  if (validation.simulated.is_config_refused) event["refusal"] = validation.simulated.obstacle();
  output.show(event);
}

void validate_script(CommonArguments common, const ValidateArguments& arguments,
                     ValidateOutput& output) {
  const std::string replay = command_line_of(common);
  common.passed_on.insert(common.passed_on.begin(), arguments.paths.begin(), arguments.paths.end());
  const scenarios::Overrides& flags = arguments.overrides;
  Servers servers;
  std::array<harness::python::Launch, 2> launches;
  for (size_t side = 0; side < launches.size(); ++side) {
    harness::python::Launch& launch =
        launches[side] = {.steps = arguments.steps,
                          .seed = flags.seed.value_or(0),
                          .selection = {.kind = RankSelection::Kind::all},
                          .jobs = common.jobs,
                          .logs = common.folder() / export_folders[side] / "logs",
                          .is_quiet = true};
    servers[side] = read_job_command(common, {flags.dp, flags.ranks_per_node}, launch);
    replace_logs(common, launch);
    if (!servers[side]) servers[side] = start_script_server(common);
  }
  servers[1]->use_gloo();
  const auto run = [&](size_t side, const harness::OnObserved& on_observed) {
    return run_script(*servers[side], launches[side], {.on_observed = on_observed});
  };
  compare_sides(run, replay, output);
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
    report.note(report.results.undecided = "faults cannot be injected over Gloo");
  }
  report.scenario = file;
  return report;
}

void validate_scenarios(const CommonArguments& common, const ValidateArguments& arguments,
                        ValidateOutput& output) {
  const std::vector<Task> tasks =
      prepare_tasks(common, arguments.paths, arguments.overrides, export_folders);
  const Servers servers{std::make_unique<ForkServer>(common.target),
                        std::make_unique<ForkServer>(common.target)};
  servers[1]->use_gloo();
  for (const Task& task : tasks) {
    const auto run = [&](size_t side, const harness::OnObserved& on_observed) {
      return run_task(task, *servers[side],
                      {.jobs = common.jobs,
                       .out = task.out / export_folders[side],
                       .on_observed = on_observed});
    };
    compare_sides(run,
                  concat(shell_word(common.program), " validate ", shell_word(task.scenario.file),
                         flags_of(arguments.overrides), target_flag(common)),
                  output);
  }
}

}  // namespace

bool is_for_framework(const CommonArguments& common, const ValidateArguments& arguments) {
  return arguments.backend == "gloo" || !common.on_engine() || names_a_script(common, arguments);
}

ExitCode validate_on_framework(const CommonArguments& common, const ValidateArguments& arguments) {
  require_flags_for_gloo(common, arguments);
  ValidateOutput output(common, arguments);
  if (names_a_script(common, arguments)) {
    validate_script(common, arguments, output);
  } else {
    validate_scenarios(common, arguments, output);
  }
  output.show(event_of(harness::validation::JobEnd{}));
  return output.conclude();
}

}  // namespace shardsim::cli
