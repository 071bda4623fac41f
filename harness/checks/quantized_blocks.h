#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "harness/observations/observation.h"
#include "scenarios/job.h"

namespace shardsim::harness {

// Remembers, for each rank's copy of each parameter, the blocks in which it was last quantized.
// A block's size is taken from the right weights, so padding or a wrong scale cannot widen a bound.
// It outlives operations, as secondary shards do. Ranks may call it at the same time.
class QuantizedBlocks {
 public:
  void record(const Job& job, int rank, const QuantizedMessage& message,
              const models::Weights& current);

  // How far each element may be from `expected`. Empty if it has not been through the quantizer.
  std::vector<double> bounds(int rank, const models::ParameterSpec& parameter,
                             ConstElements expected) const;

 private:
  // Of one pass through the quantizer: by the end of each run of elements, the largest magnitude in
  // that run's block.
  using Maxima = std::map<int64_t, float>;
  struct Passes {
    Maxima primary;
    Maxima secondary;
  };

  mutable std::mutex mutex_;
  std::map<std::pair<int, std::string>, Passes> passes_;
};

}  // namespace shardsim::harness
