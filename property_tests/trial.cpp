#include "property_tests/trial.h"

#include <system_error>

#include "harness/runner.h"
#include "harness/targets/engine/footprint.h"
#include "harness/targets/python/deepspeed_run.h"
#include "support/formats/document.h"
#include "support/temporary_folder.h"

namespace shardsim::fuzz {
namespace {

using Outcome = Trial::Outcome;
using harness::Report;
using harness::Verdict;

constexpr const char* too_large = "this machine has too little memory or too few threads for it";

Report run_once(const scenarios::Scenario& scenario, int jobs, harness::python::ForkServer* host) {
  const TemporaryFolder out;
  const harness::RunOptions options{.jobs = jobs, .out = out.path()};
  Report report = host != nullptr ? run_on_deepspeed(*host, scenario, {}, options)
                                  : run_scenario(scenario, options);
  report.exports.clear();
  return report;
}

Trial judge(const Report& report) {
  Trial trial{.outcome = Outcome::pass,
              .situations = {report.situations.begin(), report.situations.end()}};
  const std::vector<harness::Finding>& findings = report.results.findings;
  if (report.verdict() == Verdict::inconclusive) {
    trial.outcome = Outcome::inconclusive;
    trial.message = report.results.undecided;
  }
  const auto fail = [&](std::string_view check, const std::string& message) {
    return Trial{Outcome::fail, std::string(check), message, trial.situations};
  };
  if (report.verdict() == Verdict::fail && !findings.empty()) {
    return fail(name_of(findings[0].check), findings[0].message);
  }
  if (trial.outcome == Outcome::pass && !report.oversight().empty()) {
    return fail("oversight", report.oversight());
  }
  if (!report.unfired_faults.empty() && trial.message.empty()) {
    trial.message = "has a fault that never fired";
  } else if (report.verdict() == Verdict::fail) {
    return fail("expect", report.notes.back());
  }
  return trial;
}

}  // namespace

Trial run_trial(const nlohmann::ordered_json& scenario, bool twice,
                harness::python::ForkServer* host) {
  try {
    const scenarios::Scenario parsed = scenarios::parse_scenario(
        formats::parse_json(formats::format_json(scenario), {"the case", 1}));
    if (host == nullptr) harness::require_fit(parsed, 1, harness::available_memory_bytes());
    const Report report = run_once(parsed, 1, host);
    Trial trial = judge(report);
    if (!twice || trial.outcome == Outcome::fail) return trial;
    // Through their text, in which NaN equals NaN.
    const auto written = [](const Report& of) {
      return nlohmann::json::parse(formats::format_json(to_json(of)));
    };
    const auto differences =
        nlohmann::json::diff(written(report), written(run_once(parsed, 3, host)));
    if (differences.empty()) return trial;
    return {Outcome::fail, "determinism",
            "--jobs 1 and --jobs 3 give different reports\n" + differences[0].dump()};
  } catch (const harness::TooLarge&) {
    return {.outcome = Outcome::inconclusive, .message = too_large};
  } catch (const std::bad_alloc&) {
    return {.outcome = Outcome::inconclusive, .message = too_large};
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) throw;
    return {.outcome = Outcome::inconclusive, .message = too_large};
  } catch (const formats::InputError& error) {
    return {.outcome = Outcome::invalid, .message = error.what()};
  }
}

}  // namespace shardsim::fuzz
