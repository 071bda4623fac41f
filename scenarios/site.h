#pragma once

#include <memory>

#include "formats/input_error.h"
#include "scenarios/job.h"
#include "scenarios/order.h"
#include "scenarios/target.h"

namespace shardsim::scenarios {

// Where the ranks of our engine run: in the simulator, or in processes of their own.
class Site {
 public:
  virtual ~Site() = default;

  // Outlives the jobs.
  virtual Storage& storage() = 0;
  // Replaces the ranks with new ones. Throws InputError if there cannot be so many.
  virtual void launch(const Job& job, const formats::Location& dp_location) = 0;
  // Under a change, `job` has the new model.
  virtual Observation carry_out(const Order& order, const Job& job, const Supplies& supplies,
                                UseListener* listener) = 0;
};

// The scenario must outlive it.
std::unique_ptr<Site> make_simulated_site(const Scenario& scenario, EngineTargetOptions options);

// Our engine at that site. The scenario must outlive it.
std::unique_ptr<Target> make_engine_target(const Scenario& scenario, std::unique_ptr<Site> site);

}  // namespace shardsim::scenarios
