#include "cli/commands.h"

#include <chrono>
#include <iostream>
#include <ranges>

#include "cli/interrupt.h"
#include "cli/summary.h"
#include "property_tests/known.h"
#include "support/formats/document.h"
#include "support/formats/file.h"
#include "support/process/resources.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

using formats::InputError;
using Known = std::multimap<std::string, fuzz::KnownFinding>;  // By symptom.

// Each is a scenario's, with or without its braces.
scenarios::Faults parse_faults(std::span<const std::string> texts, int dp) {
  std::vector<std::string> items;
  for (const std::string& text : texts) {
    items.push_back(text.starts_with('{') ? text : "{" + text + "}");
  }
  return scenarios::parse_faults(
      formats::parse_yaml(concat("[", join(items, ",\n"), "]"), "--fault"), dp, std::nullopt);
}

// What a fault has done to a save shows only in a restart.
void settle_restart(harness::python::Launch& launch) {
  const std::vector<sim::Fault>& faults = launch.faults.list;
  if (!launch.resume_at &&
      std::ranges::any_of(faults, [](const sim::Fault& it) { return it.kind->needs_disk(); }))
    launch.resume_at = 0;
  if (!launch.resume_at) {
    if (launch.resume_arguments.empty()) return;
    throw InputError({"--resume-args"}, "needs --resume-at, or a --fault of the disk");
  }
  if (faults.empty()) return;
  const sim::Promise promise = faults[0].kind->promise;
  if (faults.size() > 1 || launch.resume_dp ||
      (promise != sim::Promise::stop && promise != sim::Promise::refused_load)) {
    throw InputError({"--fault"},
                     "a restart follows one fault, which stops the job or damages a file, and "
                     "keeps its dp");
  }
}

void complete(const CommonArguments& common, const LaunchArguments& arguments,
              harness::python::Launch& launch) {
  launch.faults = parse_faults(arguments.faults, launch.topology.ranks);
  launch.jobs = common.jobs;
  launch.logs = common.folder() / "logs";
  launch.keeps_stdout_clear = common.json;
  settle_restart(launch);
  formats::require_writable_folder(launch.logs);
  launch.selection.require_within(launch.topology.ranks);
}

// Whole lines, since the script's own output goes to the same terminal.
harness::python::Progress progress_since(std::chrono::steady_clock::time_point start) {
  auto on_step = [start, last = start](int64_t steps) mutable {
    using std::chrono::seconds;
    const auto now = std::chrono::steady_clock::now();
    if (now - start < seconds(20) || now - last < seconds(5)) return;
    last = now;
    std::cerr << concat("shardsim: ", count_of(steps, "step"), " in ", (now - start) / seconds(1),
                        " s\n");
  };
  return {on_step, [](const std::string& how) {
            std::cerr << concat("shardsim: starting the script again, ", how, "\n");
          }};
}

// A script has no features to tell by, so a regression is only a hint.
Known similar_regressions(const harness::python::ForkServer& server) {
  Known known;
  for (const fuzz::KnownFinding& each : fuzz::read_known_findings(
           resource("regressions"), "deepspeed", server.version_of("deepspeed"))) {
    // These two say the same of any bug, and a script's own is likelier than DeepSpeed's.
    const std::string& symptom = each.cause.symptom;
    if (!symptom.starts_with("collectives") && !symptom.starts_with("weights")) {
      known.emplace(symptom, each);
    }
  }
  return known;
}

}  // namespace

ExitCode launch_command(const CommonArguments& common, const LaunchArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  harness::python::Launch launch = arguments.launch;
  auto server = read_job_command(common, arguments.topology, launch);
  complete(common, arguments, launch);
  const std::string replay = command_line_of(common);
  const OnInterrupt on_interrupt(common, [&] {
    harness::Report run = interrupted_run(launch.script, launch.topology.ranks);
    run.script = {launch.arguments};
    conclude(common, to_json(run), harness::Verdict::inconclusive);
  });
  if (!server) server = start_script_server(common);
  replace_logs(common, launch);
  harness::Report report = run_script(*server, launch, progress_since(start));
  report.seconds = Seconds(std::chrono::steady_clock::now() - start).count();
  report.replay = replay;

  Known known = report.results.findings.empty() ? Known() : similar_regressions(*server);
  const auto hint_for = [&](const harness::Finding& finding) -> std::string {
    std::string hint;
    const auto [first, last] = known.equal_range(fuzz::symptom_of(finding.check, finding.message));
    for (const auto& [symptom, bug] : std::ranges::subrange(first, last) | std::views::take(2)) {
      hint += concat("  compare regressions/", bug.regression, ", which fails so on ",
                     join(bug.releases), "; ",
                     bug.passing.empty() ? "it is recorded on no other release"
                                         : "it passes on " + join(bug.passing),
                     "\n", indented(bug.about, 4));
    }
    return hint;
  };
  if (!common.json) std::cout << "\n" << summarise(report, nullptr, hint_for);
  Json json = json_with_causes(report);
  json["replay"] = replay;
  for (Json& finding : json["findings"]) {
    const std::string cause = finding["cause"];
    finding["known"] = known.contains(cause)
                           ? Json("regressions/" + known.lower_bound(cause)->second.regression)
                           : Json();
  }
  return conclude(common, json, report.verdict(), {&report, 1});
}

}  // namespace shardsim::cli
