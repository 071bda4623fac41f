#pragma once

#include <string>
#include <vector>

#include "bridge/deepspeed_run.h"
#include "cli/command.h"
#include "planning/blueprint.h"

namespace shardsim::cli {

struct RunArguments {
  std::vector<std::string> paths;
  planning::JobFiles files;  // In place of those.
  scenarios::Overrides overrides;
  bridge::Reach reach;
  std::string device = "cpu";
};

// Every scenario is read and validated before the first one runs. Throws InputError.
ExitCode run_command(const CommonArguments& given, const RunArguments& arguments);

}  // namespace shardsim::cli
