#include "cli/commands.h"

#include <chrono>
#include <iostream>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/interrupt.h"
#include "cli/own_job.h"
#include "cli/progress_bar.h"
#include "cli/scenario_files.h"
#include "cli/summary.h"
#include "harness/targets/engine/engine_executor.h"
#include "harness/targets/mpi/gpus.h"
#include "property_tests/script_run.h"
#include "scenarios/models/determinism.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

namespace fs = std::filesystem;
using harness::Verdict;

harness::Report run_with_progress(const Task& task, int threads, Device* gpu,
                                  harness::python::ForkServer* server,
                                  const harness::python::RankSelection& selection) {
  if (task.script_case) {
    const std::string& file = task.scenario.file;
    harness::Report report =
        fuzz::run_written_script(fuzz::script_of(*task.script_case, {file}, *server),
                                 *task.script_case, selection, threads, *server);
    report.scenario = file;
    return report;
  }
  ProgressBar progress(fs::path(task.scenario.file).filename(),
                       harness::expected_ticks(task.scenario));
  const harness::Tick tick = [&] { progress.tick(); };
  if (server != nullptr) {
    return run_on_framework(*server, task.scenario, selection, {threads, task.out, tick});
  }
  return harness::run_scenario(
      task.scenario,
      *harness::make_engine_executor(task.scenario, {.jobs = threads, .tick = tick, .device = gpu}),
      {threads, task.out, tick});
}

// Only a run shows that a fault never fires, or that the target refuses the configuration. Among
// several scenarios, that must not cost the others their results.
bool is_bad_input(const Task& task, harness::Report& report) {
  try {
    if (report.is_config_refused) {
      const std::string& file = task.scenario.written_config.file;
      throw formats::InputError({file.empty() ? task.scenario.file : file},
                                report.results.undecided);
    }
    harness::require_fired(task.scenario.faults, report);
    return false;
  } catch (const formats::InputError& error) {
    std::cerr << "shardsim: " << error.what() << "\n";
    report.results = {.undecided = error.what()};
    report.notes = {error.what()};
    return true;
  }
}

void require_fitting_flags(const CommonArguments& common, const RunArguments& arguments) {
  if (arguments.paths.empty() && arguments.files.config.empty()) {
    throw formats::InputError(
        {"run"}, "expected a scenario FILE, or --config, --model and --dp; see --help");
  }
  const bool on_engine = arguments.paths.empty() ? common.target == "engine" : common.on_engine();
  if (!on_engine && arguments.device == "cuda") {
    throw formats::InputError({"--device"},
                              "a framework's ranks run only on the CPU; add --target engine");
  }
  if (on_engine && !flags_of(arguments.selection).empty()) {
    throw formats::InputError(
        {arguments.selection.errors_only ? "--errors-only" : "--ranks"},
        "is for --target deepspeed; on the engine, every rank runs and is checked");
  }
}

// A scenario made from the user's own files already holds the overrides.
std::string replay_of(const harness::Report& report, const CommonArguments& common,
                      const RunArguments& arguments) {
  return concat(shell_word(common.program), " run ", shell_word(report.scenario),
                arguments.paths.empty() ? "" : flags_of(arguments.overrides), target_flag(common),
                flags_of(arguments.selection), arguments.device == "cuda" ? " --device cuda" : "");
}

// The runs so far. Any thread may write their reports.
class FinishedRuns {
 public:
  explicit FinishedRuns(const CommonArguments& common) : common_(common) {}

  void expect(std::span<const Task> tasks) {
    const std::scoped_lock lock(mutex_);
    for (const Task& task : tasks) {
      runs_.push_back(interrupted_run(task.scenario.file, task.scenario.job.dp()));
    }
  }

  // A failure is written at once.
  void add(harness::Report run) {
    const std::scoped_lock lock(mutex_);
    if (!common_.out) run.history = {};
    const bool has_failed = run.verdict() == Verdict::fail;
    runs_.at(finished_++) = std::move(run);
    if (has_failed && finished_ < runs_.size()) write_reports(common_, json(), runs_);
  }

  ExitCode conclude() {
    const std::scoped_lock lock(mutex_);
    if (runs_.empty()) return ExitCode::inconclusive;
    std::multiset<Verdict> verdicts;
    for (const harness::Report& run : runs_) verdicts.insert(run.verdict());
    if (!common_.json && runs_.size() > 1) {
      std::cout << "\n"
                << verdicts.count(Verdict::pass) << " of " << runs_.size() << " scenarios passed\n";
    }
    return cli::conclude(common_, json(),
                         verdicts.contains(Verdict::fail) ? Verdict::fail : *verdicts.rbegin(),
                         runs_);
  }

 private:
  nlohmann::ordered_json json() const {
    nlohmann::ordered_json reports = nlohmann::ordered_json::array();
    for (const harness::Report& run : runs_) reports.push_back(json_with_causes(run));
    return runs_.size() == 1 ? reports[0] : reports;
  }

  const CommonArguments& common_;
  std::mutex mutex_;
  std::vector<harness::Report> runs_;
  size_t finished_ = 0;
};

struct Work {
  std::vector<Task> tasks;
  std::unique_ptr<harness::python::ForkServer> server;  // Null on the engine.
};

// It refuses what it can before it starts a server, which takes seconds. That settles the target.
Work prepare_work(CommonArguments& common, const RunArguments& arguments) {
  Work work;
  if (arguments.paths.empty()) {
    const planning::FullSizeJob job = read_full_size_job(arguments.files, arguments.overrides);
    arguments.selection.require_within(job.dp());
    work.server = start_accepting_server(common, job.training);
    if (work.server) common.target = work.server->target();
    work.tasks = {prepare_own_job(common, job, arguments.files, arguments.overrides)};
    return work;
  }
  work.tasks = prepare_tasks(common, arguments.paths, arguments.overrides);
  if (common.on_engine()) return work;
  for (const Task& task : work.tasks) arguments.selection.require_within(task.scenario.job.dp());
  work.server = std::make_unique<harness::python::ForkServer>(common.target);
  return work;
}

}  // namespace

ExitCode run_command(const CommonArguments& given, const RunArguments& arguments) {
  require_fitting_flags(given, arguments);
  CommonArguments common = given;
  FinishedRuns results(given);
  const OnInterrupt on_interrupt(given, [&] { results.conclude(); });
  auto [tasks, server] = prepare_work(common, arguments);
  std::unique_ptr<Device> gpu;
  if (arguments.device == "cuda") {
    models::compute_deterministically();
    gpu = harness::validation::open_gpu();
    for (Task& task : tasks) task.scenario.job.device = gpu->name();
  }
  results.expect(tasks);
  bool refused = false;
  for (const Task& task : tasks) {
    const auto start = std::chrono::steady_clock::now();
    harness::Report report =
        run_with_progress(task, common.jobs, gpu.get(), server.get(), arguments.selection);
    refused = is_bad_input(task, report) || refused;
    if (refused && tasks.size() == 1) return ExitCode::bad_input;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (arguments.paths.empty() && !server && report.verdict() == Verdict::pass) {
      report.notes.push_back(engine_caveat(common, arguments.files, arguments.overrides));
    }
    report.seconds = elapsed.count();
    report.replay = replay_of(report, common, arguments);
    const std::string summary = summarise(report, task.script_case ? nullptr : &task.scenario.job);
    results.add(std::move(report));
    if (!common.json) std::cout << (&task == tasks.data() ? "" : "\n") << summary << std::flush;
  }
  const ExitCode code = results.conclude();
  return refused ? ExitCode::bad_input : code;
}

}  // namespace shardsim::cli
