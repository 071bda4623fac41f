// The encoding that Quantizer describes, one element at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/kernels.h"

#ifdef __CUDACC__
#define SHARDSIM_HOST_DEVICE __host__ __device__
#else
#define SHARDSIM_HOST_DEVICE
#endif

namespace shardsim::kernels {

// How one block is scaled.
struct Grid {
  // `largest` is NaN if an element is.
  SHARDSIM_HOST_DEVICE Grid(const Quantizer& quantizer, float largest)
      : scale(std::isinf(quantizer.peak / largest) ? 1 : quantizer.peak / largest),
        step(std::isfinite(largest) ? 1 / scale : std::numeric_limits<float>::quiet_NaN()),
        limit(static_cast<float>(1 << (quantizer.bits - 1))) {}

  SHARDSIM_HOST_DEVICE int code(float value) const {
    if (std::isnan(step)) return 0;
    return static_cast<int>(std::clamp(std::nearbyint(value * scale), -limit, limit - 1));
  }

  float scale;
  float step;
  float limit;
};

// One encoded shard of `numel` elements.
template <typename Byte>
struct Encoded {
  Byte* codes;
  int64_t numel;
  const Quantizer& quantizer;

  int code(int64_t index) const {
    if (quantizer.bits == 8) return static_cast<int8_t>(codes[index]);
    return static_cast<int8_t>(codes[index / 2] << (index % 2 * 4)) >> 4;
  }
  // In the order of their indices.
  void set_code(int64_t index, int code) const {
    if (quantizer.bits == 8) {
      codes[index] = static_cast<std::byte>(code);
    } else if (index % 2 == 0) {
      codes[index / 2] = static_cast<std::byte>(code * 16);
    } else {
      codes[index / 2] |= static_cast<std::byte>(code & 0xf);
    }
  }

  float step(int64_t block) const {
    float step = 0;
    std::memcpy(&step, codes + quantizer.code_bytes(numel) + block * sizeof step, sizeof step);
    return step;
  }
  void set_step(int64_t block, float step) const {
    std::memcpy(codes + quantizer.code_bytes(numel) + block * sizeof step, &step, sizeof step);
  }
};

}  // namespace shardsim::kernels
