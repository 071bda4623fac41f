#include "sim/faults/fault.h"

namespace shardsim::sim {

// It ends later than the others' time-outs, because nobody can hear from it.
FaultKind link_down_fault() {
  return {.name = "link_down",
          .calls = {Call::start_alone, Call::start, Call::start_gradients_alone,
                    Call::start_gradients, Call::wait},
          .inject = [](Injection& at) { at.death = {"has lost its link", 2 * at.timeout}; }};
}

}  // namespace shardsim::sim
