#include "kernels/cuda/cuda_kernels.h"
#include "kernels/cuda/octet.cuh"

namespace shardsim::cuda {
namespace {

struct Sum {
  int64_t first_term;
  int64_t end_term;
  Elements sum;
};

__global__ void __launch_bounds__(block_threads)
    add_terms(Batch<Sum> batch, const ConstElements* terms) {
  batch.for_each_unit([&](const Sum& job, int64_t unit) {
    const Piece piece = Cut<>::piece(job.sum, unit);
    Octet total = load(piece.of(terms[job.first_term]));
    for (int64_t term = job.first_term + 1; term < job.end_term; ++term) {
      const Octet addend = load(piece.of(terms[term]));
#pragma unroll
      for (int i = 0; i < octet_numel; ++i) total[i] += addend[i];
    }
    store(total, piece.of(job.sum));
  });
}

// A fixed tree and no atomics, so that every run gives the same bits.
__device__ void write_block_total(double own, double* total) {
  constexpr int warps = block_threads / warp_threads;
  __shared__ std::array<double, warps> by_warp;
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    own += __shfl_xor_sync(whole_warp, own, distance);
  }
  if (threadIdx.x % warp_threads == 0) by_warp[threadIdx.x / warp_threads] = own;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < warps; ++warp) own += by_warp[warp];
  *total = own;
}

__global__ void __launch_bounds__(block_threads)
    add_squares(Batch<ConstElements> batch, double* by_block) {
  double own = 0;
  batch.for_each_unit([&](const ConstElements& tensor, int64_t unit) {
    const Octet values = load(Cut<>::piece(tensor, unit).of(tensor));
#pragma unroll
    for (int i = 0; i < octet_numel; ++i) own += static_cast<double>(values[i]) * values[i];
  });
  write_block_total(own, by_block + blockIdx.x);
}

__global__ void __launch_bounds__(block_threads)
    add_blocks(const double* by_block, int64_t blocks, double* result) {
  double own = 0;
  for (int64_t block = threadIdx.x; block < blocks; block += block_threads) own += by_block[block];
  write_block_total(own, result);
}

}  // namespace

void CudaKernels::sum(std::span<const kernels::SumItem> items) const {
  Jobs<Sum> jobs;
  std::vector<ConstElements> all_terms;
  for (const auto& [terms, sum] : items) {
    jobs.add({std::ssize(all_terms), std::ssize(all_terms) + std::ssize(terms), sum},
             Cut<>::units(sum.numel));
    all_terms.insert(all_terms.end(), terms.begin(), terms.end());
  }
  jobs.run(queue_, add_terms, DeviceArray<ConstElements>(queue_, all_terms).data());
}

void CudaKernels::sum_of_squares(std::span<const ConstElements> tensors, double* result) const {
  // The same on every GPU, because it decides the order of the sum.
  constexpr int64_t max_blocks = 4096;
  Jobs<ConstElements> jobs(max_blocks);
  for (const ConstElements& tensor : tensors) jobs.add(tensor, Cut<>::units(tensor.numel));
  const DeviceArray<double> by_block(queue_, jobs.blocks());
  jobs.run(queue_, add_squares, by_block.data());
  launch(queue_, add_blocks, 1, by_block.data(), jobs.blocks(), result);
}

}  // namespace shardsim::cuda
