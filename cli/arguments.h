#pragma once

#include "cli/command.h"

namespace shardsim::cli {

// Reads the command line, and runs the command that it names. Throws what that throws.
ExitCode dispatch(int argc, char** argv);

// Prints the one line of an error.
ExitCode fail(ExitCode code, std::string_view message);

}  // namespace shardsim::cli
