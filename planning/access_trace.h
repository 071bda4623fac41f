#pragma once

#include <vector>

#include "planning/inventory.h"

namespace shardsim::planning {

// What one micro-batch asks of the engine, which does not depend on any size.
struct AccessTrace {
  // For each of the engine's parameters, its position in the model's list.
  std::vector<int> positions;
  std::vector<bool> gets_gradient;         // By the engine's numbers.
  std::vector<std::vector<int>> requests;  // Of the same, as FetchPolicy takes them.
};

// A native model really runs, on one rank, with all its layers but tiny widths. Any other is taken
// to use its units in order, and then in reverse.
AccessTrace trace_accesses(const Inventory& model, bool recompute);

}  // namespace shardsim::planning
