#pragma once

#include <functional>

#include "harness/targets/engine/engine_executor.h"
#include "harness/targets/engine/rank_pool.h"
#include "harness/targets/mpi/comparison.h"

namespace shardsim::harness::validation {

struct Side {
  const Scenario& scenario;
  std::unique_ptr<RankPool> pool;  // Its observations must have traces.
  RunOptions options;
};

struct Validation {
  Report simulated;
  Report real;
  Comparison comparison;

  // A pass needs both runs to pass their checks, and to agree.
  Verdict verdict() const;
};

// Told what the simulator made of an operation, and how long it took, before the real ranks begin.
using OnSimulated = std::function<void(const Observation&, Seconds)>;

// Runs both sides under every check, and compares them. They take turns, an operation each, so only
// one observation is kept and the simulator never holds up a real collective.
Validation run_in_lockstep(Side simulated, Side real, const OnSimulated& on_simulated = {});

// A run that shows its observations to the function that it is given.
using ObservedRun = std::function<Report(const OnObserved&)>;

// The same for a framework, whose real collectives are not seen. The simulated run does each
// operation first, and so never meets the files that the real one writes in it.
Validation run_in_lockstep(const ObservedRun& simulated, const ObservedRun& real,
                           bool is_on_other_device);

// The format of docs/running.md.
nlohmann::ordered_json to_json(const Validation& validation);

}  // namespace shardsim::harness::validation
