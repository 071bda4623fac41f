#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace shardsim {

using Shape = std::vector<int64_t>;

// Far beyond any real tensor, and low enough that sizes in bytes and their sums cannot overflow.
inline constexpr int64_t max_numel = int64_t{1} << 40;

// The number of elements; nothing if the non-zero extents multiply to more than `max_numel`.
inline std::optional<int64_t> checked_numel(std::span<const int64_t> shape) {
  int64_t product = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent == 0) {
      empty = true;
    } else if (extent < 0 || extent > max_numel / product) {
      return std::nullopt;
    } else {
      product *= extent;
    }
  }
  return empty ? 0 : product;
}

inline int64_t numel_of(std::span<const int64_t> shape) {
  return checked_numel(shape).value();
}

}  // namespace shardsim
