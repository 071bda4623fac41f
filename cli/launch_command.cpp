#include "cli/launch_command.h"

#include <chrono>
#include <iomanip>
#include <iostream>

#include "cli/interrupt.h"
#include "cli/own_files.h"
#include "cli/summary.h"
#include "harness/targets/python/resources.h"
#include "property_tests/known.h"
#include "support/formats/document.h"
#include "support/formats/file.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

using formats::InputError;
using harness::python::Json;
using Known = std::map<std::string, fuzz::KnownFinding>;  // By symptom.

// Each is a scenario's, with or without its braces.
scenarios::Faults parse_faults(std::span<const std::string> texts, int dp) {
  std::vector<std::string> items;
  for (const std::string& text : texts) {
    items.push_back(text.starts_with('{') ? text : "{" + text + "}");
  }
  scenarios::Faults faults = scenarios::parse_faults(
      formats::parse_yaml(concat("[", join(items, ",\n"), "]"), "--fault"), dp, std::nullopt);
  for (size_t i = 0; i < faults.list.size(); ++i) {
    const sim::FaultKind kind = faults.list[i].kind;
    if (affects_only_files(kind) || kind == sim::FaultKind::power_loss) {
      throw InputError(
          faults.locations[i],
          concat(name_of(kind), " needs the simulated disk, and a script writes to a real one"));
    }
  }
  return faults;
}

harness::python::Launch complete(const CommonArguments& common, const LaunchArguments& arguments) {
  if (common.passed_on.empty()) throw InputError({"launch"}, "expected a script; see --help");
  harness::python::Launch launch = arguments.launch;
  launch.script = common.passed_on[0];
  launch.arguments.assign(common.passed_on.begin() + 1, common.passed_on.end());
  launch.faults = parse_faults(arguments.faults, launch.topology.ranks);
  launch.jobs = common.jobs;
  launch.logs = common.folder() / "logs";
  launch.keeps_stdout_clear = common.json;
  if (launch.resume_at && !launch.faults.list.empty()) {
    throw InputError({"--resume-at"}, "compares with an undisturbed run, so it takes no --fault");
  }
  formats::open_for_reading(launch.script);
  formats::require_writable_folder(launch.logs);
  harness::python::named_ranks(launch.reach.ranks, launch.topology.ranks);
  return launch;
}

void print_coverage(const harness::python::ScriptReport& report) {
  std::vector<std::string_view> made;
  std::map<std::string, std::vector<std::string_view>> by_obstacle;
  for (size_t i = 0; i < report.coverage.size(); ++i) {
    const std::string& obstacle = report.coverage[i].obstacle;
    if (report.coverage[i].is_whole()) made.push_back(harness::python::value_check_names[i]);
    if (!obstacle.empty()) by_obstacle[obstacle].push_back(harness::python::value_check_names[i]);
  }
  if (!made.empty()) print_row(std::cout, "values", join(made));
  for (const auto& [obstacle, names] : by_obstacle) {
    print_row(std::cout, "unchecked", concat(join(names), ": ", obstacle));
  }
}

void print(const harness::python::ScriptReport& report, const Known& known,
           const std::string& replay, double seconds) {
  const harness::Report& run = report.run;
  std::cout << "\n" << run.scenario << "\n";
  print_row(std::cout, "target", run.target);
  print_row(std::cout, "job", concat("dp ", run.dp, ", seed ", run.seed));
  for (const std::string& text : report.accommodations) print_row(std::cout, "changed", text);
  print_results(std::cout, run);
  print_coverage(report);
  print_row(std::cout, "logs", report.logs);
  for (const harness::Finding& finding : run.results.findings) {
    std::cout << describe(finding, "FAIL");
    const auto record = known.find(fuzz::symptom_of(name_of(finding.check), finding.message));
    if (record == known.end()) continue;
    std::cout << "  compare regressions/" << record->second.regression << ", which fails so on "
              << join(record->second.releases) << "\n"
              << indented(record->second.about, 4);
  }
  if (!run.results.findings.empty()) std::cout << "  replay: " << replay << "\n";
  std::cout << upper_case(run.verdict()) << " in " << std::fixed << std::setprecision(1) << seconds
            << " s\n";
}

void replace_logs(const CommonArguments& common, const harness::python::Launch& launch) {
  const std::vector<std::filesystem::path> files = log_files(launch);
  require_replaceable(common.folder(), files);
  remove_own_files(common.folder(), [&](const std::filesystem::path& file) {
    return file.parent_path() == launch.logs;
  });
  claim_files(common.folder(), files);
}

std::string command_line_of(const CommonArguments& common) {
  std::string line = shell_word(common.program);
  for (const std::string& word : common.given) line += " " + shell_word(word);
  if (common.passed_on[0].starts_with('-')) line += " --";
  for (const std::string& word : common.passed_on) line += " " + shell_word(word);
  return line;
}

// A script has no features to tell by, so a regression is only a hint.
Known similar_regressions(const harness::python::ForkServer& host) {
  Known known;
  for (const fuzz::KnownFinding& each : fuzz::read_known_findings(
           harness::python::resource("regressions"), host.version_of("deepspeed"))) {
    // These two say the same of any bug, and a script's own is likelier than DeepSpeed's.
    const std::string& symptom = each.cause.symptom;
    if (!symptom.starts_with("collectives") && !symptom.starts_with("weights")) {
      known.try_emplace(symptom, each);
    }
  }
  return known;
}

}  // namespace

ExitCode launch_command(const CommonArguments& common, const LaunchArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const harness::python::Launch launch = complete(common, arguments);
  const std::string replay = command_line_of(common);
  const OnInterrupt on_interrupt(common, [&] {
    const FinishedRun run = interrupted_run(launch.script, launch.topology.ranks);
    conclude(
        common,
        to_json(harness::python::ScriptReport{.run = run.report, .arguments = launch.arguments}),
        harness::Verdict::inconclusive);
  });
  harness::python::ForkServer host(common.target.empty() ? "python" : common.target);
  replace_logs(common, launch);
  const harness::python::ScriptReport report = run_script(host, launch);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  Known known = report.run.results.findings.empty() ? Known() : similar_regressions(host);
  if (!common.json) print(report, known, replay, elapsed.count());
  Json json = to_json(report);
  json["replay"] = replay;
  for (Json& finding : json["findings"]) {
    const std::string cause =
        fuzz::symptom_of(finding["check"].get<std::string>(), finding["message"]);
    finding["cause"] = cause;
    finding["known"] =
        known.contains(cause) ? Json("regressions/" + known[cause].regression) : Json();
  }
  return conclude(common, json, report.run.verdict(),
                  std::array{FinishedRun{report.run, elapsed.count(), replay}});
}

}  // namespace shardsim::cli
