// The commands that hand out files which come with the program.
#pragma once

#include <string>

#include "cli/command.h"

namespace shardsim::cli {

// Prints the path of the example or regression of that name, or else of each example. Throws
// InputError.
ExitCode examples_command(const std::string& name);

ExitCode schema_command();

}  // namespace shardsim::cli
