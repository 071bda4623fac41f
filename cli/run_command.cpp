#include "cli/run_command.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/own_job.h"
#include "cli/progress_bar.h"
#include "cli/scenario_files.h"
#include "cli/summary.h"
#include "models/determinism.h"
#include "property_tests/trial.h"
#include "scenarios/runner.h"
#include "support/text.h"
#include "validation/gpus.h"

namespace shardsim::cli {
namespace {

namespace fs = std::filesystem;
using scenarios::Verdict;

scenarios::Report run_with_progress(const Task& task, int threads, Device* gpu, bridge::Host* host,
                                    const bridge::Reach& reach) {
  ProgressBar progress(fs::path(task.scenario.file).filename(),
                       scenarios::expected_ticks(task.scenario));
  const scenarios::Tick tick = [&] { progress.tick(); };
  if (host != nullptr) {
    return run_on_deepspeed(*host, task.scenario, reach, {threads, task.out, tick});
  }
  return run_scenario(
      task.scenario,
      *make_engine_target(task.scenario, {.jobs = threads, .tick = tick, .device = gpu}),
      {threads, task.out, tick});
}

// Only a run shows that a fault never fires. Among several scenarios, that must not cost the others
// their results.
bool refuse_unfired(const Task& task, scenarios::Report& report) {
  try {
    scenarios::require_fired(task.scenario, report);
    return false;
  } catch (const formats::InputError& error) {
    std::cerr << "shardsim: " << error.what() << "\n";
    report.ledger = {.undecided = error.what()};
    report.notes = {error.what()};
    return true;
  }
}

void require_fitting_flags(const CommonArguments& common, const RunArguments& arguments) {
  if (arguments.paths.empty() && arguments.files.config.empty()) {
    throw formats::InputError(
        {"run"}, "expected a scenario FILE, or --config, --model and --dp; see --help");
  }
  if (!common.on_engine() && arguments.device == "cuda") {
    throw formats::InputError({"--device"}, "DeepSpeed's ranks run only on the CPU");
  }
  if (common.on_engine() && (!arguments.reach.ranks.empty() || arguments.reach.errors_only)) {
    throw formats::InputError(
        {arguments.reach.errors_only ? "--errors-only" : "--ranks"},
        "is for --target deepspeed; on the engine, every rank runs and is checked");
  }
}

// Null on the engine. It refuses a wrong --ranks first, since a host takes seconds to start.
std::unique_ptr<bridge::Host> start_host(const CommonArguments& common, const bridge::Reach& reach,
                                         const std::vector<Task>& tasks) {
  if (common.on_engine()) return nullptr;
  for (const Task& task : tasks) bridge::named_ranks(reach.ranks, task.scenario.job.dp());
  return std::make_unique<bridge::Host>(common.target);
}

nlohmann::ordered_json json_with_causes(const scenarios::Report& report) {
  nlohmann::ordered_json json = to_json(report);
  for (auto& finding : json["findings"]) {
    finding["cause"] = fuzz::cause_of(finding["check"].get<std::string>(), finding["message"]);
  }
  return json;
}

// A scenario made from the user's own files already holds the overrides.
std::string replay_of(const scenarios::Report& report, const CommonArguments& common,
                      const RunArguments& arguments) {
  return concat(shell_word(common.program), " run ", shell_word(report.scenario),
                arguments.paths.empty() ? "" : flags_of(arguments.overrides), target_flag(common),
                flags_of(arguments.reach), arguments.device == "cuda" ? " --device cuda" : "");
}

}  // namespace

ExitCode run_command(const CommonArguments& common, const RunArguments& arguments) {
  require_fitting_flags(common, arguments);
  const bool is_own = arguments.paths.empty();
  std::vector<Task> tasks =
      is_own ? std::vector{prepare_own_job(common, arguments.files, arguments.overrides)}
             : prepare_tasks(common, arguments.paths, arguments.overrides);
  const std::unique_ptr<bridge::Host> host = start_host(common, arguments.reach, tasks);
  std::unique_ptr<Device> gpu;
  if (arguments.device == "cuda") {
    models::compute_deterministically();
    gpu = validation::open_gpu();
    for (Task& task : tasks) task.scenario.job.device = gpu->name();
  }
  nlohmann::ordered_json reports = nlohmann::ordered_json::array();
  std::multiset<Verdict> verdicts;
  std::vector<FinishedRun> runs;
  bool refused = false;
  for (const Task& task : tasks) {
    const auto start = std::chrono::steady_clock::now();
    scenarios::Report report =
        run_with_progress(task, common.jobs, gpu.get(), host.get(), arguments.reach);
    refused = refuse_unfired(task, report) || refused;
    if (refused && tasks.size() == 1) return ExitCode::bad_input;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (is_own && common.on_engine() && report.verdict() == Verdict::pass) {
      report.notes.push_back(engine_caveat(common, arguments.files, arguments.overrides));
    }
    const std::string replay = replay_of(report, common, arguments);
    if (!common.json) {
      std::cout << (reports.empty() ? "" : "\n")
                << summarise(task.scenario, report, replay, elapsed.count()) << std::flush;
    }
    reports.push_back(json_with_causes(report));
    verdicts.insert(report.verdict());
    if (common.out) runs.push_back({std::move(report), elapsed.count(), replay});
  }

  if (!common.json && tasks.size() > 1) {
    std::cout << "\n"
              << verdicts.count(Verdict::pass) << " of " << tasks.size() << " scenarios passed\n";
  }
  const ExitCode code =
      conclude(common, tasks.size() == 1 ? reports[0] : reports,
               verdicts.contains(Verdict::fail) ? Verdict::fail : *verdicts.rbegin(), runs);
  return refused ? ExitCode::bad_input : code;
}

}  // namespace shardsim::cli
