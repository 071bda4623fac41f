#include "sim/faults/fault.h"

namespace shardsim::sim {

FaultKind disk_full_fault() {
  return {.name = "disk_full", .calls = {Call::create, Call::write}, .inject = [](Injection& at) {
            throw StorageError(at.file, "cannot be written: No space left on device");
          }};
}

}  // namespace shardsim::sim
