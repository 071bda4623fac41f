#include "sim/faults/fault.h"

namespace shardsim::sim {
namespace {

void lose_unsynced_writes(Disk& disk, const FiredFault& fired, const Random& random) {
  const auto* call = std::get_if<int64_t>(&fired.fault.at);
  disk.lose_power(random.fork("power").fork(fired.index).fork(call != nullptr ? *call : 0));
}

}  // namespace

// The power fails once the other ranks have gone as far as they can without this one. That is one
// of the possible schedules, and the same under any number of jobs.
FaultKind power_loss_fault() {
  return {.name = "power_loss",
          .inject = [](Injection& at) { at.death = {"lost power"}; },
          .change_disk = lose_unsynced_writes};
}

}  // namespace shardsim::sim
