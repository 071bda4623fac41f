// What the commands share.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "cli/reports/case.h"
#include "support/process/process.h"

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

  // For what is written with or without --out.
  std::filesystem::path folder() const { return out.value_or("out"); }
  bool on_engine() const { return target.empty() || target == "engine"; }
};

// The flag that a replay needs, after a space. Empty for our engine.
std::string target_flag(const CommonArguments& arguments);

// Removes the reports of an earlier command from --out, which could be taken for this one's, but
// for one that is this one's `input`.
void remove_old_reports(const CommonArguments& arguments, const std::filesystem::path& input = {});

// Throws InputError if --out cannot be written, or has a report that is not ours.
void require_room_for_reports(const CommonArguments& arguments);

// Writes the reports under --out. `runs` is empty, or has one for each object of the report.
void write_reports(const CommonArguments& arguments, const nlohmann::ordered_json& report,
                   std::span<const harness::Report> runs = {});

// The same, and then prints the report under --json. Throws InputError if any of it is lost.
ExitCode conclude(const CommonArguments& arguments, const nlohmann::ordered_json& report,
                  harness::Verdict verdict, std::span<const harness::Report> runs = {});

// For a scenario or a script that a signal has cut short.
harness::Report interrupted_run(const std::string& name, int dp);

inline constexpr const char* interrupted_note = "it was interrupted before its end";

}  // namespace shardsim::cli
