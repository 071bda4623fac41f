// For tests only: a kernel's blocks, warps and barriers on one thread of the CPU.
//
// Blocks run from the last to the first, and a thread runs until it has to wait, so code that
// counts on an order without a barrier fails. A barrier that some never reach ends the process.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

namespace shardsim::emulation {

// Enqueues it. The grid and its blocks have one dimension.
cudaError_t launch(dim3 blocks, dim3 threads, cudaStream_t stream, std::function<void()> kernel);

// The rest is for a kernel to call.

struct Position {
  uint3 thread{};
  uint3 block{};
  dim3 blocks;
};
const Position& position();

void meet_the_block();
// Returns every lane's value. The mask must name the whole warp.
const std::array<uint64_t, 32>& meet_the_warp(unsigned mask, uint64_t value);

}  // namespace shardsim::emulation
