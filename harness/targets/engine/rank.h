#pragma once

#include <memory>

#include "harness/targets/engine/command.h"
#include "harness/targets/engine/engine_executor.h"
#include "scenarios/job.h"

namespace shardsim::harness {

// One rank of one job: its model, its engine, and what lies between those and the pool's platform.
// The same code runs at every pool, each rank on one thread.
class Rank {
 public:
  // Both must outlive this. `host_usage` is that of the platform's Memory.
  Rank(const EngineOptions& options, const sim::MemoryUsage& host_usage);
  ~Rank();

  // The platform has an observer, and is the same for the whole job. If it has no device and the
  // options do, its collectives are staged. Fills in what the observer does not hear of, and
  // throws what stopped the rank.
  void carry_out(const Command& command, const Job& job, const CommandData& data,
                 const Platform& platform, sim::Trigger* trigger, RankObservation& own);

  // What the engine holds, wherever that is.
  const sim::MemoryUsage& usage() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardsim::harness
