// `run --config`: a user's own files in place of a scenario.
#pragma once

#include "cli/scenario_files.h"
#include "planning/full_size_job.h"

namespace shardsim::cli {

// Starts the DeepSpeed that --target names, or else the default one, and sees that it takes the
// configuration. Null for --target engine. Throws InputError if it does not.
std::unique_ptr<harness::python::ForkServer> start_accepting_server(
    const CommonArguments& common, const scenarios::TrainingConfig& training);

// The same for a command that runs no DeepSpeed. Where the default one cannot be had, a note says
// so.
void ask_deepspeed(const CommonArguments& common, const scenarios::TrainingConfig& training,
                   std::vector<std::string>& notes);

// Writes the job's miniature where the results go, and reads that. Its notes say what was assumed
// and changed, and which known bugs the full-size job would meet. Throws InputError.
Task prepare_own_job(const CommonArguments& common, const planning::FullSizeJob& job,
                     const planning::JobFiles& files, const scenarios::Overrides& overrides);

// What a pass on our engine is worth, and the command that tests DeepSpeed.
std::string engine_caveat(const CommonArguments& common, const planning::JobFiles& files,
                          const scenarios::Overrides& overrides);

}  // namespace shardsim::cli
