#include "cli/commands.h"

#include <iostream>

#include "cli/mpirun.h"
#include "cli/validate_events.h"
#include "cli/validate_framework.h"
#include "cli/validate_work.h"
#include "harness/targets/engine/footprint.h"
#include "harness/targets/mpi/gpus.h"
#include "scenarios/models/determinism.h"
#include "support/formats/document.h"
#include "support/formats/file.h"
#include "support/temporary_folder.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

using harness::validation::JobEnd;

// Most of it is LibTorch's own.
constexpr double process_bytes = 256 << 20;
// Of a simulated run's footprint: both runs with their references, and the copies in the messages.
constexpr double footprints = 2.5;

int default_limit(const ValidateArguments& arguments, const MpirunOptions& mpirun) {
  const int gpus =
      arguments.uses_nccl() && mpirun.is_local() ? harness::validation::find_gpus().count : 0;
  return std::max(gpus > 0 ? gpus : default_processes, arguments.overrides.dp.value_or(1));
}

void require_gpus(const ValidateArguments& arguments, int processes) {
  const auto [count, why_none] = harness::validation::find_gpus();
  if (count == 0) throw std::runtime_error(why_none);
  if (arguments.uses_nccl() && processes > count) {
    throw std::runtime_error(
        concat("NCCL takes one rank a GPU, and this machine has ", count, " for ", processes,
               " ranks; lower --dp, or share them with --backend mpi --device cuda"));
  }
}

void require_memory(const std::vector<Task>& tasks, int jobs) {
  const double available = harness::available_memory_bytes();
  for (const Task& task : tasks) {
    const int processes = largest_dp(task.scenario);
    const double needed = footprints * harness::estimate_footprint_bytes(task.scenario, jobs) +
                          processes * process_bytes;
    if (needed <= available) continue;
    throw formats::InputError(
        task.scenario.dp_location,
        concat("on ", processes, " processes this validation needs about ", format_bytes(needed),
               " of memory, and ", format_bytes(available), " is available; try --dp ",
               std::clamp(processes / 2, 1, default_processes)));
  }
}

// Of a job that has ended without a last word.
JobEnd explain(const MpirunEnd& end, Seconds timeout) {
  if (end.frozen_rank) return {JobEnd::Kind::lost_rank, mpi::Stop::late(*end.frozen_rank, timeout)};
  std::cerr << end.diagnostics;
  const std::string status = concat("mpirun exited with status ", end.status);
  if (!end.dead_rank) {
    return {JobEnd::Kind::error, {.message = "the job did not finish; " + status}};
  }
  const char* fate = end.status > 128 ? " was killed by a signal; " : " died; ";
  return {JobEnd::Kind::lost_rank,
          {.culprits = {*end.dead_rank}, .message = concat("rank ", *end.dead_rank, fate, status)}};
}

void launch(const CommonArguments& common, const ValidateArguments& arguments,
            ValidateOutput& output) {
  MpirunOptions mpirun{.hostfile = arguments.hostfile,
                       .extra = common.passed_on,
                       .timeout = Seconds(arguments.timeout_seconds)};
  const int limit = arguments.processes.value_or(default_limit(arguments, mpirun));
  const std::vector<Task> tasks = read_tasks(common, arguments, limit);
  if (arguments.hostfile) formats::read_text(*arguments.hostfile, formats::max_document_bytes);
  mpirun.processes = arguments.cases ? limit : 1;
  for (const Task& task : tasks) {
    mpirun.processes = std::max(mpirun.processes, largest_dp(task.scenario));
  }
  if (arguments.processes) require_processes(tasks, limit, concat("--processes is ", limit));
  if (mpirun.is_local() && arguments.on_gpus()) require_gpus(arguments, mpirun.processes);
  if (mpirun.is_local()) require_memory(tasks, common.jobs);

  std::vector<std::string> again = common.given;
  again.insert(again.begin() + 1, "--relay");
  const MpirunEnd end = run_under_mpirun(mpirun, again, [&](const std::string& line) {
    const std::optional<ValidateEvent> event = parse_relayed(line);
    if (event) output.show(*event);
    if (!event) std::cerr << line << "\n";
    return event.has_value();
  });
  if (!output.has_ended()) output.show(event_of(explain(end, mpirun.timeout)));
}

JobEnd control(harness::validation::Controller& controller, const CommonArguments& common,
               const ValidateArguments& arguments,
               const std::function<void(const ValidateEvent&)>& publish) {
  const int started = controller.backend().world.size();
  const int limit = std::min(arguments.processes.value_or(started), started);
  publish(start_event(limit));
  std::vector<Task> tasks;
  try {
    tasks = read_tasks(common, arguments, limit);
    require_processes(tasks, limit,
                      concat(limit < started ? "--processes is " : "mpirun has started ", limit));
  } catch (const formats::InputError& error) {
    return JobEnd::of(error);
  }
  const auto run = [&](const harness::validation::Source& source,
                       const std::filesystem::path& out) {
    const auto begin = std::chrono::steady_clock::now();
    harness::validation::Validation result = validate(controller, source, {common.jobs, out});
    publish(event_of(source, std::move(result),
                     Seconds(std::chrono::steady_clock::now() - begin).count()));
  };
  for (const Task& task : tasks) run(source_of(task, arguments, limit), task.out);
  for (int64_t index = 0; index < arguments.cases.value_or(0); ++index) {
    run(source_of_case(index, arguments, limit), TemporaryFolder().path());
  }
  return {};
}

ExitCode join(const CommonArguments& common, const ValidateArguments& arguments,
              ValidateOutput& output) {
  if (arguments.on_gpus()) models::compute_deterministically();
  const auto publish = [&](const ValidateEvent& event) {
    arguments.relays ? relay(event) : output.show(event);
  };
  const auto on_end = [&](const JobEnd& ending, bool is_process_0) {
    publish(event_of(ending));
    // Another process has no results, and must not replace the report of those so far.
    if (!arguments.relays) return static_cast<int>(output.conclude(/*may_write=*/is_process_0));
    return ending.kind == JobEnd::Kind::done ? 0 : 1;
  };
  const auto on_beat = [&] {
    if (arguments.relays) relay(ValidateEvent::object());
  };
  return static_cast<ExitCode>(
      harness::validation::run_session({arguments.on_gpus(), arguments.uses_nccl(),
                                        Seconds(arguments.timeout_seconds), on_beat, on_end},
                                       [&](harness::validation::Controller& controller) {
                                         return control(controller, common, arguments, publish);
                                       }));
}

}  // namespace

ExitCode validate_command(const CommonArguments& common, const ValidateArguments& given) {
  if (is_for_framework(common, given)) return validate_on_framework(common, given);
  ValidateArguments arguments = given;
  if (arguments.backend.empty()) arguments.backend = "mpi";
  refuse_script_flags(arguments);
  if (const auto launcher = harness::python::Launcher::find();
      launcher && launcher->name != "mpirun") {
    throw formats::InputError(
        {launcher->name}, "our engine runs under mpirun; give a script or a framework's --target");
  }
  ValidateOutput output(common, arguments);
  if (arguments.relays || mpi::World::is_launched()) return join(common, arguments, output);
  try {
    launch(common, arguments, output);
  } catch (const std::filesystem::filesystem_error&) {
    throw;
  } catch (const std::exception& error) {
    output.show(event_of(JobEnd::of(error)));
  }
  return output.conclude();
}

}  // namespace shardsim::cli
