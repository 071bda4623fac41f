#pragma once

#include "harness/run.h"

namespace shardsim::harness {

// Our engine or a framework, as it carries out a scenario's operations. It keeps its own step,
// cursor and model, and after a restart has them from the checkpoint alone.
class Executor {
 public:
  virtual ~Executor() = default;

  // Whether it makes its engine only now. It may then cast parameters to the model's type.
  virtual bool initializes_before(const Operation& /*next*/) const { return false; }
  // A load or an inspection follows an end, which must leave nothing allocated. Throws InputError
  // if an export cannot be written.
  virtual Observation execute(Activity activity, const Expectation& task,
                              UseListener* listener) = 0;
};

// The name of a check, or else empty. Throws InputError if there is no such check.
std::string expected_finding_of(const Scenario& scenario);

// How often a whole run ticks: each micro-batch is computed by a rank and by the reference.
double expected_ticks(const Scenario& scenario);

// Has the executor carry out the program. After a fault, that goes on at its next restart.
Report run_scenario(const Scenario& scenario, Executor& executor, const RunOptions& options);

}  // namespace shardsim::harness
