#pragma once

#include <chrono>
#include <list>
#include <vector>

#include "property_tests/shrinker.h"

namespace shardsim::fuzz {

using Duration = std::chrono::duration<double>;

struct FailedCase {
  int64_t index = 0;
  Duration found_after{};
  Failure failure;
  FeatureSet features;
};

// The failures with one cause.
struct Bug {
  enum class State {
    established,  // Its cause was known before the campaign, so it is not shrunk.
    unshrunk,     // It may yet turn out to be several bugs, or an established one.
    shrunk
  };

  State state = State::unshrunk;
  Cause cause;
  Failure failure;                // Its first case, as far as that has been shrunk.
  std::vector<FailedCase> cases;  // By index.
};

// Sorts failures into bugs. Those with one symptom are one bug only if each has all that the bug
// needs, so a new bug cannot hide behind the message of an old one. One thread at a time uses it.
class Triage {
 public:
  explicit Triage(std::vector<Cause> established = {}) : established_(std::move(established)) {}

  // Returns the bug that it was put down to.
  const Bug& add(FailedCase failed);

  // Takes what an unshrunk bug's first case has been shrunk to. The cases that lack something which
  // that needs become another unshrunk bug. References to other bugs stay valid.
  void take_shrunk(const Bug& bug, Failure shrunk);

  // In the order of their first cases.
  std::vector<const Bug*> bugs() const;

 private:
  // The bug of an established cause, or a shrunk one, that explains such a failure. Null if none.
  Bug* explanation_of(const std::string& symptom, const FeatureSet& features);

  std::vector<Cause> established_;
  std::list<Bug> bugs_;
};

}  // namespace shardsim::fuzz
