#include "sim/faults/fault.h"

namespace shardsim::sim {

FaultKind io_error_fault() {
  return {.name = "io_error",
          .calls = {Call::create, Call::write, Call::open, Call::read},
          .inject = [](Injection& at) { throw StorageError(at.file, "Input/output error"); }};
}

}  // namespace shardsim::sim
