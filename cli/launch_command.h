#pragma once

#include "cli/command.h"
#include "harness/targets/python/script_run.h"

namespace shardsim::cli {

struct LaunchArguments {
  harness::python::Launch launch;  // As far as flags give it directly.
  std::vector<std::string> faults;
};

// The script and its arguments are `common.passed_on`. Throws InputError.
ExitCode launch_command(const CommonArguments& common, const LaunchArguments& arguments);

}  // namespace shardsim::cli
