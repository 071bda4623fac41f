// ZeRO++'s quantizer in plain loops, as docs/internals.md defines it.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "harness/observations/observation.h"

namespace shardsim::harness {

// Calls visit(begin, end) for each block of a parameter.
template <typename Visit>
void for_each_block(const Job& job, int64_t numel, const Visit& visit) {
  const int64_t shard_numel = job.shard_numel(numel);
  for (int64_t shard = 0; shard < numel; shard += shard_numel) {
    const int64_t shard_end = std::min(shard + shard_numel, numel);
    for (int64_t begin = shard; begin < shard_end; begin += QuantizationConfig::block_numel) {
      visit(begin, std::min(begin + QuantizationConfig::block_numel, shard_end));
    }
  }
}

// There and back. The values are finite, or the result does not matter.
inline void pass_through_quantizer(const Job& job, std::span<float> values, float peak) {
  for_each_block(job, std::ssize(values), [&](int64_t begin, int64_t end) {
    const std::span<float> block = values.subspan(begin, end - begin);
    float largest = 0;
    for (const float value : block) largest = std::max(largest, std::abs(value));
    float scale = peak / largest;
    if (std::isinf(scale)) scale = 1;
    // A code is an integer, and so has no negative zero.
    for (float& value : block) {
      value = (std::min(std::rint(value * scale), 127.0F) + 0.0F) * (1 / scale);
    }
  });
}

}  // namespace shardsim::harness
