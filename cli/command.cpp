#include "cli/command.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/own_files.h"
#include "support/formats/document.h"
#include "support/formats/file.h"

namespace shardsim::cli {
namespace {

// The JSON comes first.
std::vector<std::filesystem::path> report_files(const CommonArguments& arguments) {
  std::vector<std::filesystem::path> files;
  for (const char* name : {"report.json", "junit.xml", "report.html", "trace.json"}) {
    files.push_back(arguments.folder() / name);
  }
  return files;
}

// As `head` does, once it has all that it wants.
bool has_reader_left() {
  pollfd output{STDOUT_FILENO, POLLOUT, 0};
  return poll(&output, 1, 0) == 1 && (output.revents & POLLERR) != 0;
}

}  // namespace

std::string target_flag(const CommonArguments& arguments) {
  return arguments.on_engine() ? "" : " --target " + shell_word(arguments.target);
}

void remove_old_reports(const CommonArguments& arguments, const std::filesystem::path& input) {
  if (arguments.out.value_or("").empty()) return;
  const std::vector<std::filesystem::path> files = report_files(arguments);
  remove_own_files(*arguments.out, [&](const std::filesystem::path& file) {
    std::error_code ignored;
    return std::ranges::count(files, file) > 0 &&
           !std::filesystem::equivalent(file, input, ignored);
  });
}

void require_room_for_reports(const CommonArguments& arguments) {
  if (!arguments.out) return;
  formats::require_writable_folder(*arguments.out);
  require_replaceable(*arguments.out, report_files(arguments));
}

void write_reports(const CommonArguments& arguments, const nlohmann::ordered_json& report,
                   std::span<const harness::Report> runs) {
  if (!arguments.out) return;
  const std::vector<std::filesystem::path> files = report_files(arguments);
  claim_files(*arguments.out, files);
  formats::write_text(files[0], formats::format_json(report));
  if (arguments.command != "plan") {
    const std::vector<Case> cases = cases_of(arguments.command, report, runs);
    formats::write_text(files[1], junit_xml(arguments.command, cases));
    formats::write_text(files[2], html_page(arguments.command, cases));
  }
  if (!runs.empty()) formats::write_text(files[3], trace_json(runs));
}

harness::Report interrupted_run(const std::string& name, int dp) {
  return {.scenario = name,
          .dp = dp,
          .depth = harness::Depth::errors_perforce,
          .notes = {interrupted_note}};
}

ExitCode conclude(const CommonArguments& arguments, const nlohmann::ordered_json& report,
                  harness::Verdict verdict, std::span<const harness::Report> runs) {
  write_reports(arguments, report, runs);
  if (arguments.json) std::cout << formats::format_json(report);
  if (!std::cout.flush() && !has_reader_left()) {
    throw formats::InputError({"standard output"}, "cannot be written");
  }
  if (verdict == harness::Verdict::fail) return ExitCode::finding;
  return verdict == harness::Verdict::pass ? ExitCode::pass : ExitCode::inconclusive;
}

}  // namespace shardsim::cli
