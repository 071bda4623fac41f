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

std::vector<Strike> Injector::strikes() const {
  std::vector<Strike> strikes;
  for (const auto& [rank, trigger] : triggers_) {
    std::ranges::copy(trigger.strikes(), std::back_inserter(strikes));
  }
  return strikes;
}

// The power fails once the other ranks have gone as far as they can without the struck one. That is
// one of the possible schedules, and the same under any number of jobs.
void strike_disk(std::span<const Strike> strikes, Disk& disk, Random random) {
  for (const Strike& strike : strikes) {
    if (strike.fault.kind != FaultKind::power_loss) continue;
    const auto* call = std::get_if<int64_t>(&strike.fault.at);
    disk.lose_power(random.fork("power").fork(strike.index).fork(call != nullptr ? *call : 0));
  }
  for (const Strike& strike : strikes) {
    if (damages_a_file(strike.fault.kind)) damage_file(disk, strike);
  }
}

}  // namespace shardsim::sim
