#pragma once

#include "harness/targets/scenario_target.h"
#include "sim/faults/trigger.h"

namespace shardsim::harness {

struct EngineOptions {
  int jobs = 1;
  Tick tick = [] {};
  // Called once on each rank of each job, to put something between its engine and the simulator.
  std::function<Platform(const Platform&)> wrap = std::identity();
  sim::Trigger::Survey survey;
  bool other_poison = false;  // Than the one that the seed picks.
  bool traces = false;        // Whether observations list the collectives.
  Device* device = nullptr;   // The one that the job names, which all the ranks share.
};

// Our engine on the simulator. The scenario must outlive it.
std::unique_ptr<Executor> make_engine_executor(const Scenario& scenario, EngineOptions options);

Report run_scenario(const Scenario& scenario, const RunOptions& options = {});

}  // namespace shardsim::harness
