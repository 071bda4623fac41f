// `run --config`: a user's own files in place of a scenario.
#pragma once

#include "cli/scenario_files.h"
#include "planning/blueprint.h"

namespace shardsim::cli {

// Writes the job's miniature where the results go, and reads that. Its notes say what was assumed
// and changed, and which known bugs the full-size job would meet. Throws InputError.
Task prepare_own_job(const CommonArguments& common, const planning::JobFiles& files,
                     const scenarios::Overrides& overrides);

// What a pass on our engine is worth, and the command that tests DeepSpeed.
std::string engine_caveat(const CommonArguments& common, const planning::JobFiles& files,
                          const scenarios::Overrides& overrides);

}  // namespace shardsim::cli
