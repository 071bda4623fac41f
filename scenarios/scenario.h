#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/config.h"
#include "engine/platform/communicator.h"
#include "formats/value.h"
#include "models/model_spec.h"
#include "scenarios/dataset.h"
#include "scenarios/finding.h"

namespace shardsim::scenarios {

struct Operation {
  enum class Kind { train, evaluate, export_model };

  Kind kind = Kind::train;
  int64_t count = 1;
  std::string name;  // Of an export.
  formats::Location location;
};

// A scenario that has been validated, with all defaults and overrides applied.
struct Scenario {
  std::string file;
  std::string about;
  uint64_t seed = 0;
  Topology topology;
  formats::Location dp_location;
  EngineConfig config;
  int64_t micro_batch_size = 1;
  models::ModelSpec model;
  Dataset data;
  std::vector<Operation> program;
  std::optional<Check> expected_finding;
  std::vector<std::string> notes;

  int dp() const { return topology.ranks; }
  const std::vector<models::ParameterSpec>& parameters() const {
    return models::parameters_of(model);
  }
  // What the rank computes on. An evaluation's passes count as micro-batches of the next step.
  models::Batch batch(int64_t step, int64_t micro_batch, int rank) const;
};

// From the command line.
struct Overrides {
  std::optional<int> dp;
  std::optional<int> hpz;
  std::optional<uint64_t> seed;
};

// Reads the files that the scenario names, too. Throws InputError.
Scenario parse_scenario(const formats::Value& document, const Overrides& overrides = {});

}  // namespace shardsim::scenarios
