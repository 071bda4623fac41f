// Training on GPUs, in the processes that mpirun starts.
#pragma once

#include <memory>

#include "engine/platform/platform.h"

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's.

namespace shardsim {

struct GpuOptions {
  // With MPI, tensors travel by way of the host, and ranks may share a GPU. NCCL needs one each.
  enum class Transport { nccl, mpi };

  Transport transport = Transport::nccl;
  int ranks_per_node = 0;  // For qgZ. By default, as many as there are on the first host.
  // LibTorch's current stream on this rank's GPU, if it is not the default one.
  CUstream_st* stream = nullptr;
};

// As MpiPlatform, with a GPU: the n-th rank of a host gets its n-th. Move the model and its inputs
// to `platform().device->name()`. A program that initialises MPI itself must ask for
// MPI_THREAD_SERIALIZED or more. Throws std::runtime_error if there is no GPU for this rank.
class GpuPlatform {
 public:
  explicit GpuPlatform(const GpuOptions& options = {});
  ~GpuPlatform();

  // Valid while this lives.
  Platform platform() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace shardsim
