#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

#include "support/dtype.h"

namespace shardsim {

// A span whose element type is known only at run time. It borrows its bytes.
template <typename Byte>
struct BasicElements {
  using Float = std::conditional_t<std::is_const_v<Byte>, const float, float>;
  using Void = std::conditional_t<std::is_const_v<Byte>, const void, void>;

  Byte* data = nullptr;
  int64_t numel = 0;
  DType dtype = DType::f32;

  BasicElements() = default;
  constexpr BasicElements(Void* data, int64_t numel, DType dtype)
      : data(static_cast<Byte*>(data)), numel(numel), dtype(dtype) {}

  template <std::convertible_to<std::span<Float>> Floats>
  BasicElements(Floats&& floats) {  // NOLINT(bugprone-forwarding-reference-overload): constrained.
    const std::span<Float> span = std::forward<Floats>(floats);
    *this = {span.data(), std::ssize(span), DType::f32};
  }

  constexpr operator BasicElements<const Byte>() const
    requires(!std::is_const_v<Byte>)
  {
    return {data, numel, dtype};
  }

  constexpr bool empty() const { return numel == 0; }
  std::span<Byte> bytes() const { return {data, data + numel * element_bytes(dtype)}; }

  // As much of the run as there is.
  constexpr BasicElements slice(int64_t offset, int64_t count) const {
    const int64_t begin = std::min(offset, numel);
    return {data + begin * element_bytes(dtype), std::min(count, numel - begin), dtype};
  }

  // These need one of the training types, in the host's memory.
  float get(int64_t index) const {
    if (dtype == DType::f32) return load<float>(index);
    const auto bits = load<uint16_t>(index);
    return dtype == DType::bf16 ? from_bf16(bits) : from_f16(bits);
  }
  void set(int64_t index, float value) const {
    if (dtype == DType::f32) {
      store(index, value);
    } else {
      store(index, dtype == DType::bf16 ? to_bf16(value) : to_f16(value));
    }
  }

 private:
  template <typename Stored>
  Stored load(int64_t index) const {
    Stored value{};
    std::memcpy(&value, data + index * sizeof value, sizeof value);
    return value;
  }
  template <typename Stored>
  void store(int64_t index, Stored value) const {
    std::memcpy(data + index * sizeof value, &value, sizeof value);
  }
};

using Elements = BasicElements<std::byte>;
using ConstElements = BasicElements<const std::byte>;

// In the host's memory, between training types. The destination may be the longer.
inline void convert(ConstElements source, Elements destination) {
  if (source.dtype == destination.dtype) {
    std::ranges::copy(source.bytes(), destination.data);
    return;
  }
  for (int64_t i = 0; i < source.numel; ++i) destination.set(i, source.get(i));
}

}  // namespace shardsim
