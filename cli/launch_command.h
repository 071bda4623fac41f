#pragma once

#include "bridge/script_run.h"
#include "cli/command.h"

namespace shardsim::cli {

struct LaunchArguments {
  bridge::Launch launch;  // As far as flags give it directly.
  std::vector<std::string> faults;
};

// The script and its arguments are `common.passed_on`. Throws InputError.
ExitCode launch_command(const CommonArguments& common, const LaunchArguments& arguments);

}  // namespace shardsim::cli
