#include "harness/runner.h"

#include <algorithm>

#include "harness/run.h"
#include "scenarios/models/peft_folder.h"
#include "support/formats/file.h"
#include "support/text.h"

namespace shardsim::harness {
namespace {

namespace fs = std::filesystem;
using Kind = Operation::Kind;

}  // namespace

std::optional<Check> expected_check(const Scenario& scenario) {
  if (!scenario.expected_finding) return std::nullopt;
  return static_cast<Check>(
      scenario.expected_finding->one_of({check_names.begin(), check_names.end()}));
}

double expected_ticks(const Scenario& scenario) {
  double passes = 0;
  walk_program(scenario.job, scenario.program, [&](const Operation& operation, const Job& job) {
    const double count = static_cast<double>(operation.count) * job.dp();
    if (operation.kind == Kind::train) passes += count * job.config.accumulation_steps;
    if (operation.kind == Kind::evaluate) passes += count;
  });
  return 2 * passes;
}

std::vector<fs::path> exported_files(const Scenario& scenario, const fs::path& out) {
  std::vector<fs::path> files;
  walk_program(scenario.job, scenario.program, [&](const Operation& operation, const Job& job) {
    if (operation.kind != Kind::export_model) return;
    const fs::path folder = out / operation.name;
    // After a fault, the program may go on from a model with or without adapters.
    const bool may_be_either = !scenario.faults.list.empty();
    files.push_back(folder / models::adapter_config_file);  // A whole model removes it.
    if (may_be_either || models::has_adapters(job.model)) {
      files.push_back(folder / models::adapter_weights_file);
    }
    if (may_be_either || !models::has_adapters(job.model)) {
      files.insert(files.end(), {folder / models::config_file, folder / models::weights_file});
    }
  });
  return files;
}

void require_exportable(const Scenario& scenario, const fs::path& out) {
  std::vector<fs::path> sources;
  if (const auto* lm = std::get_if<models::CausalLmSpec>(&scenario.job.model)) {
    sources.push_back(lm->source_folder);
  }
  for (const Operation& operation : scenario.program) {
    if (const auto* lora = std::get_if<models::AddLora>(&operation.change.what)) {
      sources.push_back(lora->folder);
    }
  }
  for (const Operation& operation : scenario.program) {
    if (operation.kind != Kind::export_model) continue;
    const fs::path folder = out / operation.name;
    std::error_code ignored;
    if (std::ranges::any_of(sources, [&](const fs::path& source) {
          return fs::equivalent(folder, source, ignored);
        })) {
      throw formats::InputError(
          operation.location,
          concat("an export to ", folder,
                 " would replace the model's own files; choose another name or --out"));
    }
    formats::require_writable_folder(folder);
  }
}

Report run_scenario(const Scenario& scenario, Target& target, const RunOptions& options) {
  return Run(scenario, target, options).execute();
}

void require_fired(const Scenario& scenario, const Report& report) {
  const bool cut_short = !report.results.findings.empty() || !report.results.undecided.empty();
  if (report.unfired_faults.empty() || (cut_short && report.verdict() != Verdict::pass)) return;
  const size_t index = report.unfired_faults[0];
  throw formats::InputError(
      scenario.faults.locations[index],
      concat("the fault ", scenarios::format_fault(scenario.faults.list[index]),
             " never fired: the rank makes no call there at which it can fire"));
}

Report run_scenario(const Scenario& scenario, const RunOptions& options) {
  return run_scenario(
      scenario, *make_engine_target(scenario, EngineTargetOptions{options.jobs, options.tick}),
      options);
}

}  // namespace shardsim::harness
