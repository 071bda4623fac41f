#include "sim/faults/injector.h"

#include <algorithm>

#include "sim/faults/faulty_platform.h"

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

// The power fails once the other ranks have gone as far as they can without the struck one. That is
// one of the possible schedules, and the same under any number of jobs.
void apply_to_disk(std::span<const FiredFault> fired, Disk& disk, Random random) {
  for (const FiredFault& firing : fired) {
    if (firing.fault.kind != FaultKind::power_loss) continue;
    const auto* call = std::get_if<int64_t>(&firing.fault.at);
    disk.lose_power(random.fork("power").fork(firing.index).fork(call != nullptr ? *call : 0));
  }
  for (const FiredFault& firing : fired) {
    if (damages_a_file(firing.fault.kind)) damage_file(disk, firing);
  }
}

}  // namespace shardsim::sim
