// What follows the flags of `launch`, `plan` and `validate`: a script, or the job's own command.
#pragma once

#include "cli/command.h"
#include "harness/targets/python/launch.h"

namespace shardsim::cli {

// As far as flags give it.
struct StatedTopology {
  std::optional<int> dp;
  std::optional<int> ranks_per_node;
};

// Fills in the script, its arguments and the topology. Throws InputError. Returns the server that
// it took to read a command, or null for a mere script, so that bad input is refused at once.
std::unique_ptr<harness::python::ForkServer> read_job_command(const CommonArguments& common,
                                                              StatedTopology stated,
                                                              harness::python::Launch& launch);

std::unique_ptr<harness::python::ForkServer> start_script_server(const CommonArguments& common);

// Removes the logs of an earlier run, and claims this one's. Throws InputError.
void replace_logs(const CommonArguments& common, const harness::python::Launch& launch);

// All that the user typed, for a replay.
std::string command_line_of(const CommonArguments& common);

}  // namespace shardsim::cli
