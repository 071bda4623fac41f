#pragma once

#include <map>

#include "sim/disk.h"
#include "sim/faults/trigger.h"

namespace shardsim::sim {

// A run's faults, as the triggers of its ranks.
class Injector {
 public:
  // With a survey, every rank has a trigger. The faults must outlive this.
  Injector(std::span<const Fault> faults, Trigger::Survey survey)
      : faults_(faults), survey_(std::move(survey)) {}

  // Around each operation, while the ranks are at rest. `fired` are those of the last.
  void begin(int ranks, int64_t step, int64_t other_step);
  std::vector<FiredFault> fired() const;

  // Null for a rank that nothing is going to happen to.
  Trigger* trigger_of(int rank) { return triggers_.contains(rank) ? &triggers_.at(rank) : nullptr; }

 private:
  std::span<const Fault> faults_;
  Trigger::Survey survey_;
  std::map<int, Trigger> triggers_;
};

// What an operation's faults do to the disk that all ranks share, once those are at rest.
void apply_to_disk(std::span<const FiredFault> fired, Disk& disk, const Random& random);

}  // namespace shardsim::sim
