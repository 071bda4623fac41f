#include "sim/faults/injector.h"

#include <algorithm>

namespace shardsim::sim {

void Injector::begin(int ranks, int64_t step, int64_t other_step) {
  for (const Fault& fault : faults_) {
    triggers_.try_emplace(fault.rank, fault.rank, faults_, survey_);
  }
  for (int rank = 0; survey_ && rank < ranks; ++rank) {
    triggers_.try_emplace(rank, rank, faults_, survey_);
  }
  for (auto& [rank, trigger] : triggers_) trigger.begin(step, other_step);
}

std::vector<FiredFault> Injector::fired() const {
  std::vector<FiredFault> fired;
  for (const auto& [rank, trigger] : triggers_) {
    std::ranges::copy(trigger.fired(), std::back_inserter(fired));
  }
  return fired;
}

// In the order of the kinds, so that a loss of power cannot undo the damage to a file.
void apply_to_disk(std::span<const FiredFault> fired, Disk& disk, const Random& random) {
  for (const FaultKind& kind : fault_kinds()) {
    for (const FiredFault& each : fired) {
      if (each.fault.kind == &kind && kind.change_disk != nullptr)
        kind.change_disk(disk, each, random);
    }
  }
}

}  // namespace shardsim::sim
