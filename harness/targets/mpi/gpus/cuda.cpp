#include "engine/cuda/nccl_communicator.h"
#include "harness/targets/mpi/gpus.h"

namespace shardsim::harness::validation {

Gpus find_gpus() {
  auto [count, why_none] = cuda::count_gpus();
  return {count, std::move(why_none)};
}

std::unique_ptr<Device> open_gpu(int rank_on_host, int ranks_on_host, bool exclusive) {
  const int gpu = cuda::gpu_for(rank_on_host, ranks_on_host, exclusive);
  return std::make_unique<cuda::CudaDevice>(gpu, nullptr, cuda::prepare_libtorch(gpu));
}

std::unique_ptr<mpi::Endpoint> join_nccl(mpi::World& world, Topology topology, mpi::Channel channel,
                                         Device& gpu) {
  return cuda::join_nccl(world, topology, channel, dynamic_cast<cuda::CudaDevice&>(gpu));
}

}  // namespace shardsim::harness::validation
