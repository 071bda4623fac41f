#pragma once

#include "cli/command.h"
#include "planning/full_size_job.h"

namespace shardsim::cli {

struct PlanArguments {
  planning::JobFiles files;
  scenarios::Overrides overrides;
};

// Hazards are no findings, so it passes or throws InputError.
ExitCode plan_command(const CommonArguments& common, const PlanArguments& arguments);

}  // namespace shardsim::cli
