#pragma once

#include <xxhash.h>

#include <span>
#include <string>

namespace shardsim::engine {

inline constexpr size_t checksum_digits = 16;

// XXH3 of 64 bits, in hexadecimal.
inline std::string checksum_of(std::span<const std::byte> bytes) {
  uint64_t hash = XXH3_64bits(bytes.data(), bytes.size());
  std::string digits(checksum_digits, '0');
  for (auto digit = digits.rbegin(); hash != 0; hash /= 16) {
    *digit++ = "0123456789abcdef"[hash % 16];
  }
  return digits;
}

inline std::string checksum_of(std::string_view text) {
  return checksum_of(std::as_bytes(std::span(text)));
}

// Of several that are written end to end. Empty past the last one.
inline std::string_view nth_checksum(std::string_view checksums, size_t index) {
  return checksums.substr(std::min(index * checksum_digits, checksums.size()), checksum_digits);
}

}  // namespace shardsim::engine
