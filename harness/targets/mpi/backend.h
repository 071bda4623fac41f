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

// Is this process's rank in each job that the controller launches, until it is dismissed. What a
// rank throws goes to the controller; anything else is thrown, and the whole job must then end.
void serve(const Backend& backend);

}  // namespace shardsim::harness::validation
