// What the commands share.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "cli/reports/case.h"

namespace shardsim::cli {

enum class ExitCode { pass = 0, finding = 1, bad_input = 2, inconclusive = 3 };

struct CommonArguments {
  std::string program;  // As the user called it.
  std::string command;
  std::optional<std::string> out;
  std::string target;  // Empty for the command's default.
  int jobs = 1;
  bool json = false;
  std::vector<std::string> given;      // The command and its arguments, up to a "--".
  std::vector<std::string> passed_on;  // What follows that: for mpirun, or a script with its own.

  bool on_engine() const { return target.empty() || target == "engine"; }
};

// The flag that a replay needs, after a space. Empty for our engine.
std::string target_flag(const CommonArguments& arguments);

// Quoted, if a shell would need that.
std::string shell_word(const std::string& word);

// Prints the report under --json, and writes it under --out. Throws InputError if either is lost.
void deliver(const CommonArguments& arguments, const nlohmann::ordered_json& report);

// The same, with the other report files. `runs` is empty, or has one for each object of the report.
ExitCode conclude(const CommonArguments& arguments, const nlohmann::ordered_json& report,
                  scenarios::Verdict verdict, std::span<const FinishedRun> runs = {});

}  // namespace shardsim::cli
