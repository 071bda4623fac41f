#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/mpirun.h"
#include "scenarios/scenario.h"

namespace shardsim::cli {

struct ValidateArguments {
  std::vector<std::string> paths;
  std::optional<int64_t> cases;
  scenarios::Overrides overrides;  // With `cases`, the seed picks them.
  std::string backend = "mpi";
  std::optional<std::string> device;
  std::optional<int> processes;
  double timeout_seconds = 60;
  std::optional<std::string> hostfile;
  bool relays =
      false;  // This process was started by another `validate`, which presents the results.
};

// Starts mpirun, unless this process was started by it. Throws InputError.
ExitCode validate_command(const CommonArguments& common, const ValidateArguments& arguments);

}  // namespace shardsim::cli
