#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scenarios/scenario.h"

namespace shardsim::cli {

enum class ExitCode { pass = 0, finding = 1, bad_input = 2, inconclusive = 3 };

struct RunArguments {
  std::string program;  // As the user called it.
  std::vector<std::string> paths;
  scenarios::Overrides overrides;
  std::optional<std::string> out;
  int jobs = 1;
  bool json = false;
};

// Every scenario is read and validated before the first one runs. Throws InputError.
ExitCode run_command(const RunArguments& arguments);

}  // namespace shardsim::cli
