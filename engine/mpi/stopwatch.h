#pragma once

#include <algorithm>
#include <utility>

#include "engine/platform/clock.h"

namespace shardsim::mpi {

// For a loop that polls. It leaves out long gaps between readings, so that a job that was suspended
// as a whole does not time out.
class Stopwatch {
 public:
  Seconds read() {
    constexpr Seconds longest_gap{0.25};
    const auto now = std::chrono::steady_clock::now();
    return elapsed_ += std::min<Seconds>(now - std::exchange(last_, now), longest_gap);
  }

 private:
  Seconds elapsed_{};
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace shardsim::mpi
