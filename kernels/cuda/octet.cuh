// A thread works on eight elements, which are one or two accesses of 16 bytes. Fewer, or unaligned
// ones, go one at a time, so nothing outside a buffer is ever touched.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/batch.cuh"
#include "support/elements.h"

namespace shardsim::cuda {

inline constexpr int octet_numel = 8;
using Octet = std::array<float, octet_numel>;

__device__ inline bool is_aligned(const void* pointer, int bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

// A unit's share of an array.
struct Piece {
  int64_t offset;
  int64_t numel;

  template <typename Byte>
  __device__ BasicElements<Byte> of(BasicElements<Byte> array) const {
    return array.slice(offset, numel);
  }
};

// Cuts an array into units at its own aligned addresses, so an unaligned start costs only a short
// first unit. Arrays that are as many elements off their alignment are then aligned too.
template <int size = octet_numel>
struct Cut {
  static constexpr int64_t units(int64_t numel) {
    return numel == 0 ? 0 : divide_up(numel + size - 1, size);
  }

  __device__ static Piece piece(ConstElements array, int64_t unit) {
    const int log2_bytes = static_cast<int>(element_bytes(array.dtype)) / 2;
    const auto shift =
        static_cast<int>((reinterpret_cast<uintptr_t>(array.data) >> log2_bytes) % size);
    const int64_t begin = std::max<int64_t>(unit * size - shift, 0);
    return {begin, std::max<int64_t>(std::min((unit + 1) * size - shift, array.numel) - begin, 0)};
  }
};

__device__ inline float widen(unsigned bits, DType dtype) {
  if (dtype == DType::bf16) return std::bit_cast<float>(bits << 16);
  return __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
}

// With the CPU's patterns for NaN.
__device__ inline unsigned narrow(float value, DType dtype) {
  if (dtype == DType::bf16) {
    return std::isnan(value) ? 0x7fc0 : __bfloat16_as_ushort(__float2bfloat16_rn(value));
  }
  return std::isnan(value) ? 0x7e00 : __half_as_ushort(__float2half_rn(value));
}

// Zeros follow the elements, of which there are eight at most.
__device__ inline Octet load(ConstElements from) {
  Octet values{};
  if (from.numel < octet_numel || !is_aligned(from.data, 16)) {
#pragma unroll
    for (int i = 0; i < octet_numel; ++i) {
      if (i >= from.numel) continue;
      values[i] = from.dtype == DType::f32
                      ? reinterpret_cast<const float*>(from.data)[i]
                      : widen(reinterpret_cast<const uint16_t*>(from.data)[i], from.dtype);
    }
  } else if (from.dtype == DType::f32) {
    const float4 low = reinterpret_cast<const float4*>(from.data)[0];
    const float4 high = reinterpret_cast<const float4*>(from.data)[1];
    values = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  } else {
    const uint4 packed = *reinterpret_cast<const uint4*>(from.data);
    const std::array pairs{packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (int i = 0; i < octet_numel; ++i) {
      values[i] = widen(pairs[i / 2] >> (i % 2 * 16), from.dtype);
    }
  }
  return values;
}

__device__ inline void store(const Octet& values, Elements to) {
  if (to.numel < octet_numel || !is_aligned(to.data, 16)) {
#pragma unroll
    for (int i = 0; i < octet_numel; ++i) {
      if (i >= to.numel) continue;
      if (to.dtype == DType::f32) {
        reinterpret_cast<float*>(to.data)[i] = values[i];
      } else {
        reinterpret_cast<uint16_t*>(to.data)[i] = narrow(values[i], to.dtype);
      }
    }
  } else if (to.dtype == DType::f32) {
    reinterpret_cast<float4*>(to.data)[0] = {values[0], values[1], values[2], values[3]};
    reinterpret_cast<float4*>(to.data)[1] = {values[4], values[5], values[6], values[7]};
  } else {
    const auto pair = [&](int i) {
      return narrow(values[i], to.dtype) | narrow(values[i + 1], to.dtype) << 16;
    };
    *reinterpret_cast<uint4*>(to.data) = {pair(0), pair(2), pair(4), pair(6)};
  }
}

// The zeros that follow stay positive.
__device__ inline Octet load_scaled(ConstElements from, float scale) {
  Octet values = load(from);
#pragma unroll
  for (int i = 0; i < octet_numel; ++i) values[i] = i < from.numel ? scale * values[i] : 0;
  return values;
}

}  // namespace shardsim::cuda
