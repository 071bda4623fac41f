#include <limits>

#include "sim/faults/fault.h"

namespace shardsim::sim {

FaultKind hang_fault() {
  return {.name = "hang", .inject = [](Injection& at) {
            at.death = {"hangs", Seconds(std::numeric_limits<double>::infinity())};
          }};
}

}  // namespace shardsim::sim
