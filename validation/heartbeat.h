#pragma once

#include <functional>
#include <thread>

#include "engine/mpi/stop.h"
#include "validation/backend.h"

namespace shardsim::validation {

// Notices a process that has been frozen, also where no collective would: between operations, or
// if it is the conductor. Each process watches the one before it, from a thread of its own.
class Heartbeat {
 public:
  // `on_silence` is called on that thread, within the back end's time-out.
  Heartbeat(const Backend& backend, std::function<void(const mpi::Stop&)> on_silence);

 private:
  std::jthread thread_;
};

}  // namespace shardsim::validation
