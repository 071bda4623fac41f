#include "property_tests/trial.h"

#include <system_error>

#include "harness/targets/engine/engine_executor.h"
#include "harness/targets/engine/footprint.h"
#include "harness/targets/python/framework_run.h"
#include "property_tests/script_case.h"
#include "property_tests/script_run.h"
#include "support/formats/document.h"
#include "support/temporary_folder.h"

namespace shardsim::fuzz {
namespace {

using harness::Report;
using harness::Verdict;

constexpr const char* too_large = "this machine has too little memory or too few threads for it";

Report run_once(const scenarios::Scenario& scenario, int jobs,
                harness::python::ForkServer* server) {
  const TemporaryFolder out;
  const harness::RunOptions options{.jobs = jobs, .out = out.path()};
  Report report = server != nullptr ? run_on_framework(*server, scenario, {}, options)
                                    : run_scenario(scenario, options);
  report.exports.clear();
  return report;
}

Trial judge(const Report& report) {
  Trial trial{.verdict = Verdict::pass,
              .situations = {report.situations.begin(), report.situations.end()}};
  const std::vector<harness::Finding>& findings = report.results.findings;
  if (report.verdict() == Verdict::inconclusive) {
    trial.verdict = Verdict::inconclusive;
    trial.message = report.obstacle();
  }
  const auto fail = [&](std::string_view check, const std::string& message) {
    return Trial{Verdict::fail, std::string(check), message, trial.situations};
  };
  if (report.verdict() == Verdict::fail && !findings.empty()) {
    return fail(findings[0].check, findings[0].message);
  }
  if (trial.verdict == Verdict::pass && !report.missed_fault().empty()) {
    return fail("oversight", report.missed_fault());
  }
  if (!report.unfired_faults.empty() && report.results.undecided.empty()) {
    trial.message = "has a fault that never fired";
  } else if (report.verdict() == Verdict::fail) {
    return fail("expect", report.notes.back());
  }
  return trial;
}

Trial judge_runs(const std::function<Report(int jobs)>& run, bool twice) {
  const Report report = run(1);
  Trial trial = judge(report);
  if (!twice || trial.verdict == Verdict::fail) return trial;
  // Through their text, in which NaN equals NaN.
  const auto written = [](const Report& of) {
    return nlohmann::json::parse(formats::format_json(to_json(of)));
  };
  const auto differences = nlohmann::json::diff(written(report), written(run(3)));
  if (differences.empty()) return trial;
  return {Verdict::fail, "determinism",
          "--jobs 1 and --jobs 3 give different reports\n" + differences[0].dump()};
}

Trial judge_script_case(const nlohmann::ordered_json& document, bool twice,
                        harness::python::ForkServer& server) {
  const std::string script = script_of(document, {"the case"}, server);
  Trial trial = judge_runs(
      [&](int jobs) { return run_written_script(script, document, {}, jobs, server); }, twice);
  if (trial.verdict == Verdict::fail) trial.script = script;
  return trial;
}

}  // namespace

Trial run_script_trial(const nlohmann::ordered_json& job, harness::python::ForkServer& server) {
  try {
    return judge(run_for_errors(job.at("script"), job.at("arguments"), job.at("dp"), server));
  } catch (const formats::InputError& refusal) {
    return {Verdict::fail, "error", refusal.what()};
  }
}

Trial run_trial(const nlohmann::ordered_json& scenario, bool twice,
                harness::python::ForkServer* server) {
  try {
    if (server != nullptr && is_script_case(scenario))
      return judge_script_case(scenario, twice, *server);
    const scenarios::Scenario parsed = scenarios::parse_scenario(
        formats::parse_json(formats::format_json(scenario), {"the case", 1}));
    if (server == nullptr) harness::require_fit(parsed, 1, harness::available_memory_bytes());
    return judge_runs([&](int jobs) { return run_once(parsed, jobs, server); }, twice);
  } catch (const harness::TooLarge&) {
    return {.verdict = Verdict::inconclusive, .message = too_large};
  } catch (const std::bad_alloc&) {
    return {.verdict = Verdict::inconclusive, .message = too_large};
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) throw;
    return {.verdict = Verdict::inconclusive, .message = too_large};
  } catch (const formats::InputError& error) {
    return {.message = error.what(), .is_valid = false};
  }
}

}  // namespace shardsim::fuzz
