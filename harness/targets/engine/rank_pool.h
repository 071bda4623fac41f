#pragma once

#include <memory>

#include "harness/targets/engine/command.h"
#include "harness/targets/engine/engine_executor.h"
#include "scenarios/job.h"
#include "support/formats/input_error.h"

namespace shardsim::harness {

// Where the ranks of our engine run: in the simulator, or in processes of their own.
class RankPool {
 public:
  virtual ~RankPool() = default;

  // Outlives the jobs.
  virtual Storage& storage() = 0;
  // Replaces the ranks with new ones. Throws InputError if there cannot be so many.
  virtual void launch(const Job& job, const formats::Location& dp_location) = 0;
  // Under a change, `job` has the new model.
  virtual Observation carry_out(const Command& command, const Job& job, const CommandData& data,
                                UseListener* listener) = 0;
};

// The scenario must outlive it.
std::unique_ptr<RankPool> make_simulated_ranks(const Scenario& scenario, EngineOptions options);

// Our engine at that pool. The scenario must outlive it.
std::unique_ptr<Executor> make_engine_executor(const Scenario& scenario,
                                               std::unique_ptr<RankPool> pool);

}  // namespace shardsim::harness
