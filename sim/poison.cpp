#include "sim/poison.h"

#include <cstring>

namespace shardsim::sim {

void Poison::fill(std::span<std::byte> bytes) const {
  if (!bytes.empty()) std::memset(bytes.data(), static_cast<int>(byte_), bytes.size());
}

bool Poison::fills(std::span<const std::byte> bytes) const {
  // Every byte equals the next one, and the first is poison.
  return bytes.empty() ||
         (bytes[0] == byte_ && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace shardsim::sim
