#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/platform/clock.h"

namespace shardsim::cli {

struct MpirunOptions {
  int processes = 1;
  std::optional<std::string> hostfile;
  std::vector<std::string> extra;  // For mpirun itself.
  Seconds timeout{};               // For which a rank may be frozen.

  // Whether all the processes will run on this machine.
  bool is_local() const;
};

struct MpirunEnd {
  int status = 0;                  // Its exit code, or 128 and a signal.
  std::string diagnostics;         // The end of its standard error.
  std::optional<int> dead_rank;    // As far as mpirun says.
  std::optional<int> frozen_rank;  // For which the job was ended.
};

// Runs this program under mpirun with these arguments, and calls `on_line` with each line of its
// output. That returns whether the line is rank 0's, which from its first on must keep writing.
//
// No process of the job outlives the call. If a signal such as SIGINT comes, it ends the job and
// then this process. Throws std::runtime_error if the job does not start.
MpirunEnd run_under_mpirun(const MpirunOptions& options, const std::vector<std::string>& arguments,
                           const std::function<bool(const std::string&)>& on_line);

}  // namespace shardsim::cli
