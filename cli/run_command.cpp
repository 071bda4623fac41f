#include "cli/run_command.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/progress_bar.h"
#include "cli/summary.h"
#include "formats/document.h"
#include "formats/file.h"
#include "scenarios/footprint.h"
#include "scenarios/runner.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

namespace fs = std::filesystem;
using scenarios::Verdict;

struct Task {
  scenarios::Scenario scenario;
  fs::path out;
};

// Other JSON and YAML files lie beside scenarios: configurations, models, reports. A file is taken
// if it mentions a scenario's own keys, so that a broken scenario is reported and not passed over.
bool looks_like_scenario(const fs::directory_entry& entry) {
  const fs::path extension = entry.path().extension();
  if (!entry.is_regular_file() ||
      (extension != ".yaml" && extension != ".yml" && extension != ".json")) {
    return false;
  }
  if (entry.file_size() > formats::max_document_bytes) return false;
  const std::string text = formats::read_text(entry.path(), formats::max_document_bytes);
  const auto mentions = [&](std::string_view key) {
    for (size_t at = text.find(key); at != std::string::npos; at = text.find(key, at + 1)) {
      const size_t next = text.find_first_not_of("\"' \t\n", at + key.size());
      if (next != std::string::npos && text[next] == ':') return true;
    }
    return false;
  };
  return mentions("topology") || (mentions("program") && mentions("format"));
}

std::vector<fs::path> find_scenarios(const std::vector<std::string>& paths) {
  std::vector<fs::path> files;
  for (const std::string& path : paths) {
    std::error_code ignored;
    if (!fs::is_directory(path, ignored)) {
      files.emplace_back(path);
      continue;
    }
    std::set<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(path)) {
      if (looks_like_scenario(entry)) found.insert(entry.path());
    }
    if (found.empty()) {
      throw formats::InputError({path}, "holds no scenario (.yaml, .yml or .json)");
    }
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

std::vector<Task> prepare_tasks(const CommonArguments& common, const RunArguments& arguments) {
  const std::vector<fs::path> files = find_scenarios(arguments.paths);
  if (common.out) formats::require_writable_folder(*common.out);
  std::vector<Task> tasks;
  std::set<std::string> names;
  for (const fs::path& file : files) {
    Task& task = tasks.emplace_back(
        Task{scenarios::parse_scenario(formats::read_document(file), arguments.overrides),
             common.out.value_or("out")});
    // Several scenarios get a folder each, so that their exports cannot collide.
    std::string name = file.stem();
    for (int copy = 2; !names.insert(name).second; ++copy) {
      name = concat(file.stem().string(), "-", copy);
    }
    if (files.size() > 1) task.out /= name;
    scenarios::require_fit(task.scenario, common.jobs, scenarios::available_memory_bytes());
    scenarios::require_exportable(task.scenario, task.out);
  }
  return tasks;
}

std::string replay_command(const CommonArguments& common, const RunArguments& arguments,
                           const std::string& file) {
  std::string command = shell_word(common.program) + " run " + shell_word(file);
  const auto& [dp, hpz, seed] = arguments.overrides;
  if (dp) command += concat(" --dp ", *dp);
  if (hpz) command += concat(" --hpz ", *hpz);
  if (seed) command += concat(" --seed ", *seed);
  return command;
}

scenarios::Report run_with_progress(const Task& task, int threads) {
  ProgressBar progress(fs::path(task.scenario.file).filename(),
                       scenarios::expected_ticks(task.scenario));
  return scenarios::run_scenario(
      task.scenario, {.jobs = threads, .out = task.out, .tick = [&] { progress.tick(); }});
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

}  // namespace

ExitCode run_command(const CommonArguments& common, const RunArguments& arguments) {
  const std::vector<Task> tasks = prepare_tasks(common, arguments);
  nlohmann::ordered_json reports = nlohmann::ordered_json::array();
  std::multiset<Verdict> verdicts;
  bool refused = false;
  for (const Task& task : tasks) {
    const auto start = std::chrono::steady_clock::now();
    scenarios::Report report = run_with_progress(task, common.jobs);
    refused = refuse_unfired(task, report) || refused;
    if (refused && tasks.size() == 1) return ExitCode::bad_input;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (!common.json) {
      std::cout << (reports.empty() ? "" : "\n")
                << summarise(task.scenario, report,
                             replay_command(common, arguments, report.scenario), elapsed.count())
                << std::flush;
    }
    reports.push_back(to_json(report));
    verdicts.insert(report.verdict());
  }

  if (!common.json && tasks.size() > 1) {
    std::cout << "\n"
              << verdicts.count(Verdict::pass) << " of " << tasks.size() << " scenarios passed\n";
  }
  const ExitCode code =
      conclude(common, tasks.size() == 1 ? reports[0] : reports,
               verdicts.contains(Verdict::fail) ? Verdict::fail : *verdicts.rbegin());
  return refused ? ExitCode::bad_input : code;
}

}  // namespace shardsim::cli
