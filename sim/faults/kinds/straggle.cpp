#include "sim/faults/fault.h"

namespace shardsim::sim {

// The rank pauses for a hundredth of the time-out.
FaultKind straggle_fault() {
  return {.name = "straggle", .promise = Promise::same_result, .inject = [](Injection& at) {
            at.platform->clock->sleep(at.timeout / 100);
          }};
}

}  // namespace shardsim::sim
