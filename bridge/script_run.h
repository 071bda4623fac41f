// A user's own training script, from the choice of ranks to the report.
#pragma once

#include "bridge/deepspeed_run.h"
#include "bridge/script_report.h"
#include "scenarios/faults.h"

namespace shardsim::bridge {

struct Launch {
  std::string script;
  std::vector<std::string> arguments;
  Topology topology;
  uint64_t seed = 0;
  scenarios::Faults faults;
  std::optional<int64_t> resume_at;  // Kills the job after its first save from this step on.
  Reach reach;
  double timeout_seconds = 600;  // For a rank to get to its next collective.
  int jobs = 1;
  std::filesystem::path logs;       // For the output of the ranks after the first.
  bool keeps_stdout_clear = false;  // Rank 0's then goes to standard error.
};

// Throws InputError if the script is not Python, or a fault never fires.
ScriptReport run_script(Host& host, const Launch& launch);

}  // namespace shardsim::bridge
