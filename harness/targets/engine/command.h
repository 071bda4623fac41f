#pragma once

#include <string>
#include <vector>

#include "harness/targets/exporter.h"
#include "scenarios/models/change.h"

namespace shardsim::harness {

// What all ranks of our engine are to do next. It can be sent to another process.
struct Command {
  Activity activity = Activity::build;  // An export only gathers.
  int64_t number = 0;                   // Of an evaluation's pass, or of a change in the program.
  std::vector<int> positions;           // Of the parameters to gather.
  std::string tag;                      // Of a checkpoint.
  std::optional<int64_t> step_left;     // By a restart.

  void serialize(auto& archive) { archive(activity, number, positions, tag, step_left); }
};

// What a command needs besides, which a rank in another process works out for itself.
struct CommandData {
  const models::Weights* values = nullptr;  // The initial weights, or plan->values().
  const models::Plan* plan = nullptr;
  const models::ModelSpec* model_before = nullptr;
  Exporter::Take take;  // Gets rank 0's copies of what is gathered.
};

}  // namespace shardsim::harness
