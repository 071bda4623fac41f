#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace shardsim::sim {

// What memory holds while it must not be read. An even seed gives NaN. An odd one gives a huge
// finite value, because a maximum or a comparison can swallow NaN.
//
// It is one byte repeated, so it is the same poison at any alignment and in any float type.
class Poison {
 public:
  explicit Poison(uint64_t seed) : byte_(seed % 2 == 0 ? std::byte{0xff} : std::byte{0x7b}) {}

  std::byte byte() const { return byte_; }
  void fill(std::span<std::byte> bytes) const;
  bool fills(std::span<const std::byte> bytes) const;

 private:
  std::byte byte_;
};

}  // namespace shardsim::sim
