#pragma once

#include <optional>
#include <string>

#include "cli/command.h"

namespace shardsim::cli {

struct FuzzArguments {
  uint64_t seed = 0;
  std::optional<int64_t> cases;
  std::optional<double> seconds;
  bool until_first_failure = false;
  std::optional<std::string> baseline;
  std::optional<std::string> config;
  std::vector<std::string> trainer;  // Arguments for its "auto", as KEY=VALUE.
};

struct ShrinkArguments {
  std::string path;
};

// Both throw InputError.
ExitCode fuzz_command(const CommonArguments& common, const FuzzArguments& arguments);
ExitCode shrink_command(const CommonArguments& common, const ShrinkArguments& arguments);

}  // namespace shardsim::cli
