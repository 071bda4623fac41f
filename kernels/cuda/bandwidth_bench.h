#pragma once

#include <cstdint>
#include <iosfwd>

namespace shardsim::cuda {

// Writes JSON: the GPU, and each kernel's bandwidth as a share of a device-to-device copy's.
void measure_bandwidths(int64_t numel, std::ostream& out);

}  // namespace shardsim::cuda
