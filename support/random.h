#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace shardsim {

// SplitMix64. Unlike the standard distributions, it gives the same numbers with every library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  // An independent stream that depends only on this one's state and on `key`.
  Random fork(uint64_t key) const { return Random(Random(Random(state_).next() ^ key).next()); }
  Random fork(std::string_view key) const {
    Random stream = *this;
    for (const char letter : key) stream = stream.fork(static_cast<unsigned char>(letter));
    return stream;
  }

  uint64_t next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  int64_t below(int64_t limit) { return static_cast<int64_t>(next() % limit); }

  // In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  uint64_t state_;
};

}  // namespace shardsim
