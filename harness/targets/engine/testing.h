// Helpers for tests only.
#pragma once

#include <gmock/gmock.h>

#include "harness/runner.h"
#include "scenarios/testing.h"
#include "support/temporary_folder.h"

namespace shardsim::harness {

using scenarios::ScenarioText;
using scenarios::small_llama;

inline Report expect_pass(const ScenarioText& text, int jobs = 2) {
  const TemporaryFolder out;
  Report report = run_scenario(text.parse(), {.jobs = jobs, .out = out.path()});
  for (const Finding& finding : report.results.findings) {
    ADD_FAILURE() << name_of(finding.check) << ", step " << finding.step << ", "
                  << finding.parameter << ": " << finding.message;
  }
  EXPECT_THAT(report.unfired_faults, testing::IsEmpty());
  EXPECT_EQ(name_of(report.verdict()), "pass") << join(report.notes) << "\n" << text.yaml();
  return report;
}

}  // namespace shardsim::harness
