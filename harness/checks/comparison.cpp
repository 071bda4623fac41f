#include "harness/checks/comparison.h"

#include <iomanip>
#include <numeric>

namespace shardsim::harness {

bool Mismatches::same_length(size_t parameter, std::string_view what, size_t found,
                             size_t expected) {
  if (found != expected) {
    add(parameter, concat("the ", what, " has ", found, " elements, expected ", expected));
  }
  return found == expected;
}

void Mismatches::compare_exactly(size_t parameter, std::string_view what,
                                 std::span<const float> found, std::span<const float> expected) {
  if (!same_length(parameter, what, found.size(), expected.size())) return;
  for (int64_t i = 0; i < std::ssize(found); ++i) {
    compare(parameter, what, i, found[i], expected[i], 0);
  }
}

void Mismatches::add(size_t parameter, const std::string& message) {
  if (is_first(parameter) && message_.empty()) message_ = message;
}

void Mismatches::explain(size_t parameter, std::string circumstance) {
  if (empty()) circumstance_ = {parameter, std::move(circumstance) + "\n"};
}

void Mismatches::report(Results& results) const {
  if (empty()) return;
  std::string message =
      (circumstance_.first == parameters_[0] ? circumstance_.second : "") + message_;
  if (elements_ > 1) message += concat("\n", elements_, " values of this parameter are wrong");
  if (parameters_.size() > 1) {
    message += concat("\n", count_of(std::ssize(parameters_), "parameter"),
                      " are wrong; the next is ", job_.parameters()[parameters_[1]].name);
  }
  results.add(ranks_where(job_, [&](int rank) { return owners_.empty() || owners_[rank]; }),
              job_.parameters()[parameters_[0]].name, message);
}

void Mismatches::add_element(size_t parameter, std::string_view what, int64_t element, float found,
                             double expected, double bound) {
  if (!is_first(parameter)) return;
  if (message_.empty()) {
    message_ = concat("element ", element, " of the ", what, " is ", format_exact(found),
                      ", expected ", format_exact(static_cast<float>(expected)));
    if (bound > 0) message_ += concat(" within ", std::setprecision(2), bound);
  }
  ++elements_;
  owners_.resize(job_.dp());
  if (job_.ranges.empty()) {
    owners_[element / job_.shard_numel(job_.parameters()[parameter].numel())] = true;
    return;
  }
  for (const auto& [rank, range] : job_.ranges[parameter]) {
    if (range.first <= element && element < range.second) owners_[rank] = true;
  }
}

// Parameters come in order.
bool Mismatches::is_first(size_t parameter) {
  if (empty() || parameters_.back() != parameter) parameters_.push_back(parameter);
  return parameters_.size() == 1;
}

std::vector<int> all_ranks(const Job& job) {
  std::vector<int> ranks(job.dp());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace shardsim::harness
