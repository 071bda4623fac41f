#pragma once

#include <functional>

#include "harness/targets/mpi/controller.h"
#include "harness/targets/mpi/heartbeat.h"
#include "harness/targets/mpi/lockstep.h"

namespace shardsim::harness::validation {

struct SessionOptions {
  bool on_gpus = false;
  bool nccl = false;
  Seconds timeout{};
  std::function<void()> on_beat;  // On process 0, several times a second.
  // Returns the exit code. It is called once: on process 0, or if that does not answer, on the
  // process that finds out.
  std::function<int(const JobEnd&, bool is_process_0)> on_end;
};

// Every process of a job calls this, once. All serve as ranks, and process 0 calls `control` too.
// Returns the exit code, unless the job has to be aborted with it.
int run_session(const SessionOptions& options, const std::function<JobEnd(Controller&)>& control);

// Below the folder of a validation, for the exports of its two runs.
inline constexpr std::array<std::string_view, 2> export_folders{"simulated", "real"};

// Runs the scenario on the simulator and on the session's processes.
Validation validate(Controller& controller, const Source& source, const RunOptions& options);

}  // namespace shardsim::harness::validation
