#pragma once

#include "engine/platform/communicator.h"
#include "engine/platform/device.h"
#include "engine/platform/memory.h"
#include "engine/platform/observer.h"
#include "engine/platform/storage.h"

namespace shardsim {

// All that one rank's engine knows of the world. The parts are borrowed, and must outlive it.
struct Platform {
  Communicator& communicator;
  Memory& memory;
  Observer* observer = nullptr;
  Storage* storage = nullptr;  // Needed only for checkpoints.
  Clock* clock = nullptr;
  Device* device = nullptr;  // Whose memory `memory` is. Without one, the host's.
};

}  // namespace shardsim
