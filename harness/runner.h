#pragma once

#include <filesystem>

#include "harness/report.h"
#include "harness/target.h"
#include "scenarios/scenario.h"

namespace shardsim::harness {

struct RunOptions {
  int jobs = 1;
  std::filesystem::path out = "out";  // Exports go below it.
  Tick tick = [] {};
  Depth depth = Depth::values;
};

// Throws InputError if it names no check.
std::optional<Check> expected_check(const Scenario& scenario);

// How often a whole run ticks: each micro-batch is computed by a rank and by the reference.
double expected_ticks(const Scenario& scenario);

// Throws InputError if an export would replace the model's own files, or cannot be written.
void require_exportable(const Scenario& scenario, const std::filesystem::path& out);

// Those that its exports may write or remove.
std::vector<std::filesystem::path> exported_files(const Scenario& scenario,
                                                  const std::filesystem::path& out);

// Runs the program under every check, and stops after the first operation with a finding.
Report run_scenario(const Scenario& scenario, Target& target, const RunOptions& options);

// Throws InputError if the run got to its end, and yet a fault has not fired.
void require_fired(const Scenario& scenario, const Report& report);

// Runs the program under every check, on our engine in the simulator.
Report run_scenario(const Scenario& scenario, const RunOptions& options = {});

}  // namespace shardsim::harness
