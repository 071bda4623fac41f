#pragma once

#include <nccl.h>

#include "engine/platform/communicator.h"

namespace shardsim::cuda {

// Issues the collective as one group of calls, and returns the group's status. The communicator has
// the members of the collective's group, in their order.
ncclResult_t issue(const Collective& collective, ncclComm_t communicator, cudaStream_t stream);

}  // namespace shardsim::cuda
