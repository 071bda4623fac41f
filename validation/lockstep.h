#pragma once

#include <functional>

#include "scenarios/runner.h"
#include "scenarios/site.h"
#include "validation/comparison.h"

namespace shardsim::validation {

struct Side {
  const scenarios::Scenario& scenario;
  std::unique_ptr<scenarios::Site> site;  // Its observations must have traces.
  scenarios::RunOptions options;
};

struct Validation {
  scenarios::Report simulated;
  scenarios::Report real;
  Comparison comparison;

  // A pass needs both runs to pass their checks, and to agree.
  scenarios::Verdict verdict() const;
};

// Told what the simulator made of an operation, and how long it took, before the real ranks begin.
using Forecast = std::function<void(const scenarios::Observation&, Seconds)>;

// Runs both sides under every check, and compares them. They take turns, an operation each, so only
// one observation is kept and the simulator never holds up a real collective.
Validation run_in_lockstep(Side simulated, Side real, const Forecast& forecast = {});

// The format of docs/validation.md.
nlohmann::ordered_json to_json(const Validation& validation);

}  // namespace shardsim::validation
