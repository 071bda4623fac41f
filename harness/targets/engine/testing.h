// Helpers for tests only.
#pragma once

#include <gmock/gmock.h>

#include "harness/targets/engine/engine_executor.h"
#include "scenarios/testing.h"
#include "support/named.h"
#include "support/temporary_folder.h"

namespace shardsim::harness {

using scenarios::ScenarioText;
using scenarios::small_llama;

inline Report expect_pass(const ScenarioText& text, int jobs = 2) {
  const TemporaryFolder out;
  Report report = run_scenario(text.parse(), {.jobs = jobs, .out = out.path()});
  for (const Finding& finding : report.results.findings) {
    ADD_FAILURE() << finding.check << ", step " << finding.step << ", " << finding.parameter << ": "
                  << finding.message;
  }
  EXPECT_THAT(report.unfired_faults, testing::IsEmpty());
  EXPECT_EQ(name_of(report.verdict()), "pass") << join(report.notes) << "\n" << text.yaml();
  return report;
}

// What one check makes of an observation.
inline Results judge(const std::string& check, const Job& job, const Observation& observed,
                     const Expectation& expected = {}, const State& before = {}) {
  Results results{.check = check};
  const bool is_spoiled = observed.has_fault_that(sim::Promise::skipped_step);
  named(check_kinds(), check)
      .make()
      ->judge({job, observed, expected, before, before.weights, true, is_spoiled}, results);
  return results;
}

}  // namespace shardsim::harness
