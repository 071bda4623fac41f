#pragma once

#include <cstdint>
#include <string>

#include "harness/observations/observation.h"

namespace shardsim::harness {

uint64_t checksum_of(std::span<const float> values);

// A fingerprint of a run's values: losses, norms, gradients, weights and optimizer state.
class Digest {
 public:
  void add(const Observation& observed);
  void add(const State& state);
  std::string hex() const;

 private:
  template <typename Range>
  void mix(const Range& values);

  uint64_t hash_ = 0;
};

}  // namespace shardsim::harness
