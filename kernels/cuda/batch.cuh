// One launch for many tensors. Each is a job of so many units, a thread takes a unit at a time, and
// a block takes a tile of units of one job.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cuda/queue.h"

namespace shardsim::cuda {

inline constexpr int warp_threads = 32;
inline constexpr unsigned whole_warp = 0xffffffff;
inline constexpr int block_threads = 256;
// Several for each thread, to pay for finding the job.
inline constexpr int64_t tile_units = int64_t{4} * block_threads;

constexpr int64_t divide_up(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

template <typename Job>
struct Tiled {
  Job job;
  int64_t units;
  int64_t first_tile;
};

// What a kernel is given.
template <typename Job>
struct Batch {
  const Tiled<Job>* jobs;
  int64_t count;
  int64_t tiles;

  // The threads of a warp get consecutive units, from a multiple of its size on.
  template <typename Body>
  __device__ void for_each_unit(const Body& body) const {
    for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const Tiled<Job> tiled = jobs[job_of(tile)];
      const int64_t begin = (tile - tiled.first_tile) * tile_units;
      const int64_t end = std::min(begin + tile_units, tiled.units);
      for (int64_t unit = begin + threadIdx.x; unit < end; unit += block_threads) {
        body(tiled.job, unit);
      }
    }
  }

  __device__ int64_t job_of(int64_t tile) const {
    int64_t low = 0;
    for (int64_t high = count; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      if (jobs[middle].first_tile <= tile) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

template <typename... Parameters>
void launch(const Queue& queue, void (*kernel)(Parameters...), int64_t blocks,
            std::type_identity_t<Parameters>... arguments) {
  std::array<void*, sizeof...(Parameters)> pointers{static_cast<void*>(&arguments)...};
  queue.select();
  check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(block_threads),
                         pointers.data(), 0, queue.stream()),
        "a launch");
}

// A batch in the making, on the host.
template <typename Job>
class Jobs {
 public:
  explicit Jobs(int64_t max_blocks = int64_t{1} << 20) : max_blocks_(max_blocks) {}

  void add(const Job& job, int64_t units) {
    if (units == 0) return;
    jobs_.push_back({job, units, tiles_});
    tiles_ += divide_up(units, tile_units);
  }

  int64_t blocks() const { return std::min(tiles_, max_blocks_); }

  template <typename... Parameters>
  void run(const Queue& queue, void (*kernel)(Batch<Job>, Parameters...),
           std::type_identity_t<Parameters>... arguments) const {
    if (jobs_.empty()) return;
    const DeviceArray<Tiled<Job>> table(queue, jobs_);
    launch(queue, kernel, blocks(), {table.data(), std::ssize(jobs_), tiles_}, arguments...);
  }

 private:
  int64_t max_blocks_;
  std::vector<Tiled<Job>> jobs_;
  int64_t tiles_ = 0;
};

}  // namespace shardsim::cuda
