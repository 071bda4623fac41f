// Findings that have been seen before, which are told by their cause: see Trial::cause.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace shardsim::fuzz {

struct KnownFinding {
  std::string regression;             // Its file's name.
  std::vector<std::string> releases;  // Of DeepSpeed, on which it fails so.
  std::string about;
};

// By cause, from the scenarios in the folder. One that is recorded to pass on `release` is left
// out, since its cause would be news there. Throws InputError.
std::map<std::string, KnownFinding> read_known_findings(const std::filesystem::path& folder,
                                                        const std::string& release);

// The causes in a campaign's report. Throws InputError.
std::set<std::string> read_baseline(const std::filesystem::path& report);

}  // namespace shardsim::fuzz
