#pragma once

#include <filesystem>
#include <functional>

#include "validation/conductor.h"
#include "validation/lockstep.h"

namespace shardsim::validation {

struct SessionOptions {
  bool on_gpus = false;
  bool nccl = false;
  Seconds timeout{60};
  // Each is told why the job is about to be ended, on the process that finds out, and returns the
  // exit code for that.
  std::function<int(const mpi::Stop&)> on_lost;
  std::function<int(const std::exception&)> on_error;
};

// Every process of a job calls this, once. All serve as ranks, and process 0 calls `conduct` too.
void run_session(const SessionOptions& options, const std::function<void(Conductor&)>& conduct);

// Runs the scenario on the simulator and on the session's processes. Exports go to `simulated` and
// `real` below the options' folder.
Validation validate(Conductor& conductor, const Source& source,
                    const scenarios::RunOptions& options);

}  // namespace shardsim::validation
