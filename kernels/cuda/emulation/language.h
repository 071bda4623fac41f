// For tests only: as much of CUDA C++ as the kernels use, so that their own source compiles for the
// CPU. The build includes this before each .cu file.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <tuple>

#include "kernels/cuda/emulation/grid.h"

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.

// Blocks run one at a time.
#undef __shared__
#define __shared__ static
#undef __launch_bounds__
#define __launch_bounds__(...)
#define threadIdx (::shardsim::emulation::position().thread)
#define blockIdx (::shardsim::emulation::position().block)
#define gridDim (::shardsim::emulation::position().blocks)

inline void __syncthreads() {
  shardsim::emulation::meet_the_block();
}

inline double __shfl_xor_sync(unsigned mask, double value, int distance) {
  const auto& values = shardsim::emulation::meet_the_warp(mask, std::bit_cast<uint64_t>(value));
  return std::bit_cast<double>(values.at(threadIdx.x % values.size() ^ distance));
}

inline unsigned __reduce_max_sync(unsigned mask, unsigned value) {
  return static_cast<unsigned>(std::ranges::max(shardsim::emulation::meet_the_warp(mask, value)));
}

template <typename... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 blocks, dim3 threads,
                             void** pointers, size_t /*shared_bytes*/, cudaStream_t stream) {
  const auto next = [&] { return *pointers++; };
  const std::tuple<Parameters...> arguments{*static_cast<const Parameters*>(next())...};
  return shardsim::emulation::launch(blocks, threads, stream,
                                     [=] { std::apply(kernel, arguments); });
}

// NOLINTEND(readability-identifier-naming)
