// Element types, and the scalar conversions between them.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>

namespace shardsim {

enum class DType { byte, f32, f64, bf16, f16 };

inline std::string_view name_of(DType dtype) {
  constexpr std::array names{"byte", "fp32", "fp64", "bf16", "fp16"};
  return names.at(static_cast<size_t>(dtype));
}

constexpr int64_t element_bytes(DType dtype) {
  if (dtype == DType::bf16 || dtype == DType::f16) return 2;
  if (dtype == DType::f32) return 4;
  return dtype == DType::f64 ? 8 : 1;
}

// The types that a parameter or a gradient may have. Each widens to fp32 exactly.
inline constexpr std::array training_dtypes{DType::f32, DType::bf16, DType::f16};

inline float from_bf16(uint32_t bits) {
  return std::bit_cast<float>(bits << 16);
}

inline float from_f16(uint32_t bits) {
  const uint32_t rest = bits & 0x7fff;
  float magnitude = static_cast<float>(rest) * 0x1p-24F;
  if (rest >= 0x400) {
    magnitude = std::bit_cast<float>((rest << 13) + ((rest >= 0x7c00 ? 224U : 112U) << 23));
  }
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | ((bits & 0x8000) << 16));
}

// Both round to the nearest value, ties to even, and give one pattern for every NaN.
inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

inline uint16_t to_f16(float value) {
  if (std::isnan(value)) return 0x7e00;
  const float magnitude = std::abs(value);
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  uint32_t rest = 0x7c00;
  if (magnitude < 0x1p-14F) {
    // Beside 0.5, the last place of an fp32 is fp16's smallest step, so the addition rounds.
    rest = std::bit_cast<uint32_t>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else if (magnitude < 0x1p16F) {
    rest = (bits - (112U << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
  }
  return rest | (std::signbit(value) ? 0x8000 : 0);
}

// The nearest value that the type can hold.
inline float round_to(DType dtype, float value) {
  if (dtype == DType::bf16) return from_bf16(to_bf16(value));
  return dtype == DType::f16 ? from_f16(to_f16(value)) : value;
}

}  // namespace shardsim
