#include "cli/reports/case.h"

#include <map>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string text_of(const Json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return "";
  return object[key].is_string() ? object[key].get<std::string>() : object[key].dump();
}

std::string place_of(const Json& finding) {
  std::vector<std::string> parts{text_of(finding, "parameter")};
  if (const std::string step = text_of(finding, "step"); !step.empty())
    parts.insert(parts.begin(), "step " + step);
  if (const std::vector ranks = finding.value("ranks", std::vector<int>()); !ranks.empty())
    parts.push_back(format_ranks(ranks));
  if (const std::string fault = text_of(finding, "fault"); !fault.empty())
    parts.push_back("after " + fault);
  if (const std::string known = text_of(finding, "known"); !known.empty())
    parts.push_back("as in " + known);
  std::erase(parts, "");
  return join(parts);
}

// In a validation's report, a finding may be a whole report.
void add_problems(const Json& report, const std::string& replay, std::vector<Problem>& problems) {
  if (!report.is_object()) return;
  for (const Json& finding : report.value("findings", Json::array())) {
    const std::string own = finding.value("replay", replay);
    if (finding.contains("check")) {
      problems.push_back({finding["check"], place_of(finding), text_of(finding, "message"), own});
    } else {
      add_problems(finding, own, problems);
    }
  }
  for (const char* part : {"real", "simulated", "undisturbed"}) {
    if (problems.empty() && report.contains(part)) add_problems(report[part], replay, problems);
  }
}

void add_script_facts(const Json& report, Case& result) {
  std::vector<std::string> arguments = report.at("arguments");
  for (std::string& argument : arguments) argument = shell_word(argument);
  const auto add = [&](const char* label, const std::string& text) {
    if (!text.empty()) result.facts.emplace_back(label, text);
  };
  add("arguments", join(arguments, " "));
  add("values", join(report.at("checks_made").get<std::vector<std::string>>()));
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const auto& [check, reason] : report.at("checks_not_made").items()) {
    by_reason[reason].push_back(check);
  }
  for (const auto& [reason, checks] : by_reason)
    add("unchecked", concat(join(checks), ": ", reason));
  for (const Json& change : report.at("accommodations")) add("changed", change);
  add("logs", text_of(report, "logs"));
  add("replay", text_of(report, "replay"));
}

Case case_of(const std::string& command, const Json& report, const FinishedRun* run) {
  Case result{.name = text_of(report, "scenario") + text_of(report, "script"),
              .verdict = report.at("verdict"),
              .seconds = run != nullptr ? run->seconds : report.value("seconds", 0.0),
              .notes = report.value("notes", std::vector<std::string>()),
              .run = run != nullptr ? &run->report : nullptr};
  if (result.name.empty()) result.name = command;
  for (const char* key :
       {"target", "dp", "hpz", "seed", "fault", "cases", "inconclusive", "digest"}) {
    if (const std::string text = text_of(report, key); !text.empty())
      result.facts.emplace_back(key, text);
  }
  const Json made = report.value("checks", Json::object());
  std::vector<std::string> checks;
  for (const auto& [name, count] : made.items())
    checks.push_back(concat(name, " ", format_count(count)));
  if (!checks.empty()) result.facts.emplace_back("checks", join(checks));
  for (const Json& stop : report.value("stops", Json::array())) {
    result.facts.emplace_back("stop", concat(text_of(stop, "cause"), ": ", place_of(stop)));
  }
  if (report.contains("script")) add_script_facts(report, result);
  add_problems(report, run != nullptr ? run->replay : "", result.problems);
  return result;
}

}  // namespace

std::vector<Case> cases_of(const std::string& command, const Json& report,
                           std::span<const FinishedRun> runs) {
  std::vector<Case> cases;
  for (const Json& each : report.is_array() ? report : Json::array({report})) {
    cases.push_back(case_of(command, each, runs.empty() ? nullptr : &runs[cases.size()]));
  }
  return cases;
}

}  // namespace shardsim::cli
