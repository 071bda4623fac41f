// Helpers for tests only. The properties are seeded, so that every run tries the same cases.
// RC_PARAMS="seed=N max_success=M" tries others.
#pragma once

#include <cstdlib>

#include "harness/targets/engine/engine_executor.h"
#include "property_tests/draw.h"
#include "support/formats/document.h"
#include "support/testing.h"

// For RapidCheck's account of a counterexample.
namespace nlohmann {
// NOLINTNEXTLINE(readability-identifier-naming): RapidCheck looks for this name.
inline void showValue(const ordered_json& json, std::ostream& out) {
  out << shardsim::formats::format_yaml(json);
}
}  // namespace nlohmann

namespace shardsim::fuzz {

template <typename Property>
void expect_holds(int cases, const Property& property) {
  rc::detail::TestParams params;
  params.seed = 1;
  params.maxSuccess = cases;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread sets the environment.
  if (std::getenv("RC_PARAMS") != nullptr) params = rc::detail::configuration().testParams;
  const rc::detail::TestResult result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata(), params);
  std::ostringstream account;
  rc::detail::printResultMessage(result, account);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << account.str();
}

inline scenarios::Scenario parse(const Json& scenario) {
  return scenarios::parse_scenario(formats::parse_yaml(formats::format_yaml(scenario), "the case"));
}

}  // namespace shardsim::fuzz
