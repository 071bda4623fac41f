// Causes that have been seen before.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "property_tests/cause.h"

namespace shardsim::fuzz {

struct KnownFinding {
  Cause cause;
  std::string regression;             // Its file, from the folder.
  std::vector<std::string> releases;  // On which it fails so.
  std::string about;
  std::vector<std::string> passing;  // The releases on which it was seen to pass.
};

// From the scenarios in the folder, and the script cases in its `cases`, which have records under
// "deepspeed" or "torch". One that passes on `release`, or on the last release before it that it
// was tried on, is left out, since its cause would be news there. Throws InputError.
std::vector<KnownFinding> read_known_findings(const std::filesystem::path& folder,
                                              const std::string& library,
                                              const std::string& release);

// The causes in a campaign's report. Throws InputError.
std::vector<Cause> read_baseline(const std::filesystem::path& report);

}  // namespace shardsim::fuzz
