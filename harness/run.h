// The one loop: a target yields observations, the checks judge them, and the report keeps both.
#pragma once

#include <stdexcept>

#include "harness/checks/check.h"
#include "harness/report.h"
#include "scenarios/faults.h"

namespace shardsim::harness {

// The target has no way to do what it was asked. The run ends as inconclusive, with this reason.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The target does not take the configuration. That is bad input, unless we drew it ourselves.
class RefusedConfig : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

// Sees each observation before it is judged.
using OnObserved = std::function<void(const Job&, const Observation&)>;

struct RunOptions {
  int jobs = 1;
  std::filesystem::path out = "out";  // Exports go below it.
  Tick tick = [] {};
  Depth depth = Depth::values;
  OnObserved on_observed;
};

// What the loop lends a target.
struct RunContext {
  Report& report;      // A target keeps its `results.step`, and may add notes.
  const State& state;  // As last observed.
  // Call it before a pass. Null if there are no weights to hold the uses to.
  std::function<UseListener*()> listen;
};

// A scenario or a script, on whatever runs it.
class Target {
 public:
  virtual ~Target() = default;

  // Runs the job on to where it can next be judged, and says in `expected` what that is to be held
  // to. Nothing once it is over.
  virtual std::optional<Observation> next(RunContext& run, Expectation& expected) = 0;
  // As the last observation should show it. For a step, as it was before.
  virtual const Job& job() const = 0;
  // Says why a run in which nothing was found is still no pass.
  virtual void conclude(Report& report) const = 0;
};

// Has every check judge each observation, up to the first with a finding.
void follow(Target& target, Report& report, const RunOptions& options);

// The same, for a whole run. `report` says what is about to run.
Report run(Target& target, Report report, const scenarios::Faults& faults,
           const RunOptions& options);

// Throws InputError if the run got to its end, and yet a fault has not fired.
void require_fired(const scenarios::Faults& faults, const Report& report);

inline constexpr const char* every_step_skipped =
    "every step overflowed and was skipped, so no update was checked";

}  // namespace shardsim::harness
