// The GPUs of this host. CMake picks the file that implements it.
#pragma once

#include <memory>
#include <string>

#include "engine/mpi/endpoint.h"
#include "engine/platform/device.h"

namespace shardsim::harness::validation {

struct Gpus {
  int count = 0;
  std::string why_none;
};

Gpus find_gpus();

// That of one of this host's ranks. Throws std::runtime_error if there is none, or none that it has
// to itself.
std::unique_ptr<Device> open_gpu(int rank_on_host = 0, int ranks_on_host = 1,
                                 bool exclusive = false);
// `gpu` is from open_gpu. Collective.
std::unique_ptr<mpi::Endpoint> join_nccl(mpi::World& world, Topology topology, mpi::Channel channel,
                                         Device& gpu);

}  // namespace shardsim::harness::validation
