#pragma once

#include <optional>
#include <string>

#include "harness/observations/observation.h"
#include "harness/targets/engine/command.h"
#include "scenarios/job.h"

namespace shardsim::harness::validation {

// Where a real run first parts from the simulated one.
struct Difference {
  int64_t step = 0;
  std::optional<int> rank;  // The first.
  std::string parameter;    // Empty if none is involved.
  std::string message;
};

// Compares two runs of one scenario, an operation at a time, up to their first difference.
//
// Everything must be equal, bit for bit, unless the real job sums on the wire. Then its reduced
// values may differ, and once they have, so may all later ones. Its own checks hold each of them to
// a derived bound, and only what the ranks did is still compared: our engine's collectives and
// traffic, or the parameters and batches that a framework's ranks used.
class Comparison {
 public:
  // On another device than the simulated run's, a framework has other kernels and other random
  // numbers. Then only the operations that the runs go through must be the same.
  Comparison() : Comparison(false) {}
  explicit Comparison(bool is_on_other_device)
      : is_on_other_device_(is_on_other_device), has_unseen_sum_(is_on_other_device) {}

  // `job` is the real one.
  void add(const Job& job, const Observation& simulated, const Observation& real);
  // The runs did not go on to the same operation.
  void part(int64_t step, const std::string& message);
  // A run could not be judged, for this reason. That it ended early is then no difference.
  void excuse(const std::string& reason);

  const std::optional<Difference>& difference() const { return difference_; }
  // Where other rounding first showed.
  const std::optional<Difference>& rounding() const { return rounding_; }
  // Why the rest could not be compared. Empty if it could.
  const std::string& undecided() const { return undecided_; }
  int64_t collectives() const { return collectives_; }
  int64_t values() const { return values_; }

 private:
  bool is_over() const { return difference_ || !undecided_.empty(); }

  std::optional<Difference> difference_;
  std::optional<Difference> rounding_;
  std::string undecided_;
  bool has_parted_ = false;
  bool is_on_other_device_;
  bool has_unseen_sum_;  // Any value may then show its rounding.
  int64_t collectives_ = 0;
  int64_t values_ = 0;
};

}  // namespace shardsim::harness::validation
