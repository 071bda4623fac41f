#include "scenarios/digest.h"

#include <xxhash.h>

#include <array>
#include <iomanip>

#include "support/text.h"

namespace shardsim::scenarios {

template <typename Range>
void Digest::mix(const Range& values) {
  hash_ = XXH3_64bits_withSeed(values.data(), std::span(values).size_bytes(), hash_);
}

void Digest::add(const Observation& observed) {
  for (const RankObservation& rank : observed.ranks) mix(rank.losses);
  const StepSummary& summary = observed.ranks[0].summary;
  mix(std::array{summary.loss, summary.gradient_norm, summary.skipped ? 1.0 : 0.0});
  for (size_t p = 0; p < observed.state.weights.size(); ++p) {
    if (observed.gradients[p]) mix(*observed.gradients[p]);
    mix(observed.state.weights[p]);
    mix(observed.state.optimizer[p].first_moment);
    mix(observed.state.optimizer[p].second_moment);
  }
}

std::string Digest::hex() const {
  return concat(std::hex, std::setfill('0'), std::setw(16), hash_);
}

}  // namespace shardsim::scenarios
