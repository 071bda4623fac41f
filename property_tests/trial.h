#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "harness/targets/python/fork_server.h"
#include "property_tests/cause.h"

namespace shardsim::fuzz {

// What came of running one scenario.
struct Trial {
  enum class Outcome { pass, fail, inconclusive, invalid };

  Outcome outcome = Outcome::invalid;
  // Of a failure: a check's name, "crash", "timeout", "determinism", "oversight" or "expect".
  std::string check;
  std::string message;  // Otherwise, anything that kept the run from failing.
  std::vector<std::string> situations;

  std::string symptom() const { return symptom_of(check, message); }
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trial, outcome, check, message, situations)

// In this process. With `twice` it is run again under another schedule, and must give the same
// report. A fault that never fires is passed over. With a host, it runs on its DeepSpeed.
Trial run_trial(const nlohmann::ordered_json& scenario, bool twice,
                harness::python::ForkServer* host = nullptr);

}  // namespace shardsim::fuzz
