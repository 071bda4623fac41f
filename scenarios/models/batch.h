#pragma once

#include <cstdint>
#include <vector>

namespace shardsim::models {

// One rank's micro-batch, and its place in the run.
struct Batch {
  std::vector<std::vector<int64_t>> rows;  // Token ids. Rows may differ in length.
  int64_t step = 0;
  int64_t micro_batch = 0;
  int rank = 0;
  uint64_t seed = 0;     // Of the run.
  bool training = true;  // Otherwise nothing drops out.
};

}  // namespace shardsim::models
