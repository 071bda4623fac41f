// What a `validate` command has to run, on at most `limit` processes.
#pragma once

#include "cli/commands.h"
#include "cli/scenario_files.h"
#include "harness/targets/mpi/protocol.h"

namespace shardsim::cli {

// Unless the user says otherwise.
inline constexpr int default_processes = 16;

// None for --cases. Throws InputError, also for flags that do not go together.
std::vector<Task> read_tasks(const CommonArguments& common, const ValidateArguments& arguments,
                             int limit);
// Throws InputError, with the reason why there are no more processes than these.
void require_processes(const std::vector<Task>& tasks, int processes, const std::string& reason);

harness::validation::Source source_of(const Task& task, const ValidateArguments& arguments,
                                      int limit);
harness::validation::Source source_of_case(int64_t index, const ValidateArguments& arguments,
                                           int limit);

}  // namespace shardsim::cli
