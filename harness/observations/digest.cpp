#include "harness/observations/digest.h"

#include <xxhash.h>

#include <array>
#include <iomanip>

#include "support/text.h"

namespace shardsim::harness {

uint64_t checksum_of(std::span<const float> values) {
  return XXH3_64bits(values.data(), values.size_bytes());
}

template <typename Range>
void Digest::mix(const Range& values) {
  hash_ = XXH3_64bits_withSeed(values.data(), std::span(values).size_bytes(), hash_);
}

void Digest::add(const Observation& observed) {
  for (const RankObservation& rank : observed.ranks) mix(rank.losses);
  const StepSummary& summary = observed.ranks[0].summary;
  mix(std::array{summary.loss, summary.gradient_norm, summary.skipped ? 1.0 : 0.0});
  for (const auto& gradient : observed.gradients) {
    if (gradient) mix(*gradient);
  }
  add(observed.state);
}

void Digest::add(const State& state) {
  for (size_t p = 0; p < state.weights.size(); ++p) {
    mix(state.weights[p]);
    mix(state.optimizer[p].first_moment);
    mix(state.optimizer[p].second_moment);
    mix(std::array{state.optimizer[p].updates});
  }
}

std::string Digest::hex() const {
  return concat(std::hex, std::setfill('0'), std::setw(16), hash_);
}

}  // namespace shardsim::harness
