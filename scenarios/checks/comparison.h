// What the checks of values share. docs/checks.md derives their bounds.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "scenarios/finding.h"
#include "scenarios/scenario.h"
#include "support/text.h"

namespace shardsim::scenarios {

// The most that `roundings` roundings can change a value, relative to the sum of its terms' sizes.
template <typename Real>
double relative_bound(int64_t roundings) {
  return std::expm1(static_cast<double>(roundings) * std::numeric_limits<Real>::epsilon() / 2);
}

// The most that they can change it besides, where results are too small to be normal.
inline double underflow_bound(int64_t roundings) {
  return static_cast<double>(roundings) * std::numeric_limits<float>::denorm_min();
}

// Written so that nothing passes that is not finite.
inline bool within(double found, double expected, double bound) {
  return std::isfinite(found) && std::abs(found - expected) <= bound && std::isfinite(expected);
}

inline bool same_bits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size_bytes()) == 0);
}

// Of two runs of one length that are not the same bits.
inline int64_t first_difference(std::span<const float> a, std::span<const float> b) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  return std::ranges::mismatch(a, b, {}, bits, bits).in1 - a.begin();
}

// Collects the wrong elements of a step's tensors, and makes one finding of them: the first
// parameter in full, with the ranks whose shards hold them, and the others as a count.
class Mismatches {
 public:
  Mismatches(const Scenario& scenario, Check check) : scenario_(scenario), check_(check) {}

  void compare(size_t parameter, std::string_view what, int64_t element, float found,
               double expected, double bound) {
    if (!within(found, expected, bound))
      add_element(parameter, what, element, found, expected, bound);
  }
  // Also false, with a mismatch, for tensors of different lengths.
  bool same_length(size_t parameter, std::string_view what, size_t found, size_t expected);
  void compare_exactly(size_t parameter, std::string_view what, std::span<const float> found,
                       std::span<const float> expected);
  // For what is wrong with a parameter as a whole.
  void add(size_t parameter, const std::string& message);

  bool empty() const { return parameters_.empty(); }
  void report(Ledger& ledger) const;

 private:
  void add_element(size_t parameter, std::string_view what, int64_t element, float found,
                   double expected, double bound);
  bool is_first(size_t parameter);

  const Scenario& scenario_;
  Check check_;
  std::vector<size_t> parameters_;
  std::string message_;
  std::vector<bool> owners_;
  int64_t elements_ = 0;
};

std::vector<int> all_ranks(const Scenario& scenario);

// The ranks for which `is_wrong` holds.
template <typename Predicate>
std::vector<int> ranks_where(const Scenario& scenario, const Predicate& is_wrong) {
  std::vector<int> ranks = all_ranks(scenario);
  std::erase_if(ranks, [&](int rank) { return !is_wrong(rank); });
  return ranks;
}

}  // namespace shardsim::scenarios
