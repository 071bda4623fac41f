#pragma once

#include <memory>

#include "engine/cuda/cuda_device.h"
#include "engine/mpi/endpoint.h"

namespace shardsim::cuda {

// Collectives on the GPU's memory, on a stream of their own. Each waits, on the GPU, for the work
// that was enqueued on the device's stream before its start; a wait returns once its event has
// passed. The ranks agree on each over MPI, which is also how a late one gets its name.
//
// Collective. Each rank needs its own GPU, which must outlive the result. As NCCL demands, ranks
// must start their collectives in one order even across groups.
std::unique_ptr<mpi::Endpoint> join_nccl(mpi::World& world, Topology topology, mpi::Channel channel,
                                         const CudaDevice& device);

}  // namespace shardsim::cuda
