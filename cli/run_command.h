#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "harness/targets/python/deepspeed_run.h"
#include "planning/full_size_job.h"

namespace shardsim::cli {

struct RunArguments {
  std::vector<std::string> paths;
  planning::JobFiles files;  // In place of those.
  scenarios::Overrides overrides;
  harness::python::RankSelection reach;
  std::string device = "cpu";
};

// Every scenario is read and validated before the first one runs. Throws InputError.
ExitCode run_command(const CommonArguments& given, const RunArguments& arguments);

}  // namespace shardsim::cli
