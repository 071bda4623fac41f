#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/value.h"
#include "scenarios/faults.h"
#include "scenarios/finding.h"
#include "scenarios/job.h"
#include "scenarios/program.h"

namespace shardsim::scenarios {

// A scenario that has been validated, with all defaults and overrides applied.
struct Scenario {
  std::string file;
  std::string about;
  Job job;  // As it starts.
  formats::Location dp_location;
  std::vector<Operation> program;
  Faults faults;
  std::optional<Check> expected_finding;
  std::vector<std::string> notes;
};

// Of all the jobs in its program.
int largest_dp(const Scenario& scenario);

// From the command line.
struct Overrides {
  std::optional<int> dp;
  std::optional<int> hpz;
  std::optional<uint64_t> seed;
  std::optional<int> ranks_per_node;
  std::optional<int> max_restart_dp;  // A restart on more ranks gets this many.
};

// Reads the files that the scenario names, too. Throws InputError.
Scenario parse_scenario(const formats::Value& document, const Overrides& overrides = {});

}  // namespace shardsim::scenarios
