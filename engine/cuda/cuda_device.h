#pragma once

#include "engine/platform/device.h"
#include "kernels/cuda/cuda_kernels.h"

namespace shardsim::cuda {

// A test links other versions of these two. The first gives LibTorch's name for a GPU, once it is
// ready to compute there.
std::string prepare_libtorch(int gpu);
void empty_libtorch_cache();

// One GPU, and the stream on which LibTorch computes there.
class CudaDevice final : public Device, private Memory {
 public:
  CudaDevice(int gpu, cudaStream_t stream, std::string name)
      : queue_(gpu, stream, empty_libtorch_cache), kernels_(queue_), name_(std::move(name)) {}

  std::string name() const override { return name_; }
  const kernels::Kernels& kernels() const override { return kernels_; }
  Memory& memory() override { return *this; }
  void transfer(std::span<const std::byte> from, void* to) override {
    queue_.enqueue_copy(from, to);
    queue_.synchronise();
  }

  const Queue& queue() const { return queue_; }

 private:
  void* allocate(int64_t size_bytes, MemoryKind /*kind*/) override {
    return queue_.allocate(size_bytes);
  }
  void free(void* block) noexcept override { queue_.free(block); }

  Queue queue_;
  CudaKernels kernels_;
  std::string name_;
};

// The GPU of one of a host's ranks. Throws cuda::Error if there is none, or if each rank must have
// its own and there are too few.
int gpu_for(int rank_on_host, int ranks_on_host, bool exclusive);

}  // namespace shardsim::cuda
