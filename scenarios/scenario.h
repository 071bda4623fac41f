#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scenarios/deepspeed_config.h"
#include "scenarios/faults.h"
#include "scenarios/job.h"
#include "scenarios/program.h"
#include "support/formats/value.h"

namespace shardsim::scenarios {

// What a scenario was seen to do on some releases of DeepSpeed.
struct ReleaseRecord {
  std::vector<std::string> releases;
  std::string cause;               // Of its finding, as `run` gives it. Empty if it passed.
  std::vector<std::string> needs;  // The features without which it does not fail so.
};

// From a scenario's `deepspeed`. Throws InputError.
std::vector<ReleaseRecord> parse_records(const formats::Value& list);

// A scenario that has been validated, with all defaults and overrides applied.
struct Scenario {
  std::string file;
  std::string about;
  Job job;                   // As it starts.
  DType dtype = DType::f32;  // The configuration's.
  WrittenConfig written_config;
  formats::Location dp_location;
  std::vector<Operation> program;
  Faults faults;
  std::optional<formats::Value> expected_finding;  // The name of a check, not yet looked up.
  std::vector<ReleaseRecord> records;
  std::vector<std::string> notes;

  // The configuration of one of its jobs.
  TrainingConfig training(const Job& of) const {
    return {of.config, of.micro_batch_size, dtype, written_config};
  }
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
  std::vector<std::string> trainer;   // Arguments for "auto", as KEY=VALUE.
};

// Reads the files that the scenario names, too. Throws InputError.
Scenario parse_scenario(const formats::Value& document, const Overrides& overrides = {});

}  // namespace shardsim::scenarios
