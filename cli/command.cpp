#include "cli/command.h"

#include <algorithm>
#include <cctype>
#include <iostream>
#include <nlohmann/json.hpp>

#include "formats/document.h"
#include "formats/file.h"

namespace shardsim::cli {

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-./=@,").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) {
    quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  }
  return quoted + "'";
}

std::string target_flag(const CommonArguments& arguments) {
  return arguments.on_engine() ? "" : " --target " + shell_word(arguments.target);
}

void deliver(const CommonArguments& arguments, const nlohmann::ordered_json& report) {
  const std::string json = formats::format_json(report);
  if (arguments.json) std::cout << json;
  if (arguments.out) {
    formats::write_text(std::filesystem::path(*arguments.out) / "report.json", json);
  }
  if (!std::cout.flush()) throw formats::InputError({"standard output"}, "cannot be written");
}

ExitCode conclude(const CommonArguments& arguments, const nlohmann::ordered_json& report,
                  scenarios::Verdict verdict, std::span<const FinishedRun> runs) {
  deliver(arguments, report);
  if (arguments.out) {
    const std::filesystem::path out = *arguments.out;
    const std::vector<Case> cases = cases_of(arguments.command, report, runs);
    formats::write_text(out / "junit.xml", junit_xml(arguments.command, cases));
    formats::write_text(out / "report.html", html_page(arguments.command, cases));
    if (!runs.empty()) formats::write_text(out / "trace.json", trace_json(runs));
  }
  if (verdict == scenarios::Verdict::fail) return ExitCode::finding;
  return verdict == scenarios::Verdict::pass ? ExitCode::pass : ExitCode::inconclusive;
}

}  // namespace shardsim::cli
