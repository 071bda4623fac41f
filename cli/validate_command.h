#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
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
  bool relays = false;  // Another `validate` has started this process, and presents the results.

  bool uses_nccl() const { return backend == "nccl"; }
  bool on_gpus() const { return uses_nccl() || device == "cuda"; }
};

// Starts mpirun, unless this process was started by it. Throws InputError.
ExitCode validate_command(const CommonArguments& common, const ValidateArguments& arguments);

}  // namespace shardsim::cli
