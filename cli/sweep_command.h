#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "scenarios/scenario.h"

namespace shardsim::cli {

struct SweepArguments {
  std::string path;
  std::string fault;  // One of sim::fault_names.
  std::vector<int> ranks;
  scenarios::Overrides overrides;
};

// Throws InputError.
ExitCode sweep_command(const CommonArguments& common, const SweepArguments& arguments);

}  // namespace shardsim::cli
