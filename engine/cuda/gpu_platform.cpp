#include "engine/cuda/gpu_platform.h"

#include "engine/checkpoint.h"
#include "engine/cuda/nccl_communicator.h"
#include "engine/mpi/mpi_communicator.h"
#include "engine/mpi/process.h"
#include "engine/platform/heap_memory.h"
#include "engine/platform/staged_communicator.h"

namespace shardsim {

struct GpuPlatform::Parts {
  std::optional<cuda::CudaDevice> device;
  HeapMemory host_memory;
  mpi::Process process;
  std::optional<StagedCommunicator> staged;
};

GpuPlatform::GpuPlatform(const GpuOptions& options) : parts_(std::make_unique<Parts>()) {
  auto& [device, host_memory, process, staged] = *parts_;
  const bool uses_nccl = options.transport == GpuOptions::Transport::nccl;
  const int gpu =
      cuda::gpu_for(process.world.rank_on_host(), process.world.ranks_on_host(), uses_nccl);
  device.emplace(gpu, options.stream, cuda::prepare_libtorch(gpu));
  const Topology topology = process.topology(options.ranks_per_node);
  if (uses_nccl) {
    process.endpoint = cuda::join_nccl(process.world, topology, {}, *device);
  } else {
    process.endpoint =
        std::make_unique<mpi::MpiCommunicator>(process.world, topology, mpi::Channel{});
    staged.emplace(*process.endpoint, host_memory, *device);
  }
}

GpuPlatform::~GpuPlatform() = default;

Platform GpuPlatform::platform() const {
  auto& [device, host_memory, process, staged] = *parts_;
  return {.communicator = staged ? static_cast<Communicator&>(*staged) : *process.endpoint,
          .memory = device->memory(),
          .storage = &local_storage(),
          .clock = process.endpoint.get(),
          .device = &*device};
}

}  // namespace shardsim
