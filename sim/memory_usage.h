#pragma once

#include <array>
#include <cstdint>
#include <numeric>

#include "engine/platform/memory.h"

namespace shardsim::sim {

// What one rank holds from its Memory. LibTorch's activations are not in it.
struct MemoryUsage {
  std::array<int64_t, memory_kind_names.size()> bytes_by_kind{};
  int64_t peak_bytes = 0;

  int64_t& operator[](MemoryKind kind) { return bytes_by_kind[static_cast<size_t>(kind)]; }
  int64_t operator[](MemoryKind kind) const { return bytes_by_kind[static_cast<size_t>(kind)]; }
  int64_t total_bytes() const {
    return std::accumulate(bytes_by_kind.begin(), bytes_by_kind.end(), int64_t{0});
  }
};

}  // namespace shardsim::sim
