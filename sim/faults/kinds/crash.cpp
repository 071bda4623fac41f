#include "sim/faults/fault.h"

namespace shardsim::sim {

FaultKind crash_fault() {
  return {.name = "crash", .inject = [](Injection& at) { at.death = {"crashed"}; }};
}

}  // namespace shardsim::sim
