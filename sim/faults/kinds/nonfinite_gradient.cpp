#include "sim/faults/fault.h"

namespace shardsim::sim {

// All ones are NaN in every float type, also as the step of a quantized block.
FaultKind nonfinite_gradient_fault() {
  return {.name = "nonfinite_gradient",
          .promise = Promise::skipped_step,
          .calls = {Call::start_gradients, Call::start_gradients_alone},
          .inject = [](Injection& at) {
            const Collective& sent = *at.collective;
            const int64_t bytes =
                sent.dtype == DType::byte ? sent.piece_bytes() : element_bytes(sent.dtype);
            transfer(at.platform->device, std::vector(bytes, std::byte{0xff}),
                     const_cast<void*>(sent.input));
          }};
}

}  // namespace shardsim::sim
