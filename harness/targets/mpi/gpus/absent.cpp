#include <stdexcept>

#include "harness/targets/mpi/gpus.h"

namespace shardsim::harness::validation {

Gpus find_gpus() {
  return {.why_none = "no GPU can be used, because this build lacks " SHARDSIM_GPU_LACKS};
}

std::unique_ptr<Device> open_gpu(int /*rank_on_host*/, int /*ranks_on_host*/, bool /*exclusive*/) {
  throw std::runtime_error(find_gpus().why_none);
}

std::unique_ptr<mpi::Endpoint> join_nccl(mpi::World& /*world*/, Topology /*topology*/,
                                         mpi::Channel /*channel*/, Device& /*gpu*/) {
  throw std::runtime_error(find_gpus().why_none);
}

}  // namespace shardsim::harness::validation
