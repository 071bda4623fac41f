#include "sim/faults/fault.h"

namespace shardsim::sim {

FaultKind skip_collective_fault() {
  return {.name = "skip_collective",
          .promise = Promise::none,
          .calls = {Call::start, Call::start_gradients},
          .inject = [](Injection& at) { at.drops_collective = true; },
          .noticed_by = "collectives",
          .drawn_at = "all_reduce"};
}

}  // namespace shardsim::sim
