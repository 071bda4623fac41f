#pragma once

#include "engine/mpi/world.h"
#include "engine/platform/clock.h"
#include "engine/platform/device.h"

namespace shardsim::harness::validation {

// What this process's real ranks run on.
struct Backend {
  mpi::World& world;
  Device* gpu = nullptr;
  bool nccl = false;  // Otherwise MPI carries the collectives, by way of the host.
  Seconds timeout{};
};

}  // namespace shardsim::harness::validation
