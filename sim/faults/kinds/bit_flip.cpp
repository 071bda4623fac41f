#include "sim/faults/fault.h"

namespace shardsim::sim {

// The lowest bit of a gathered parameter's middle element.
FaultKind bit_flip_fault() {
  return {.name = "bit_flip",
          .promise = Promise::none,
          .calls = {Call::use},
          .inject =
              [](Injection& at) {
                const ConstElements element = at.parameter.slice(at.parameter.numel / 2, 1);
                std::byte lowest{};
                transfer(at.platform->device, element.bytes().first(1), &lowest);
                lowest ^= std::byte{1};
                transfer(at.platform->device, {&lowest, 1}, const_cast<std::byte*>(element.data));
              },
          .noticed_by = "weights"};
}

}  // namespace shardsim::sim
