#pragma once

#include <functional>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "harness/observations/observation.h"
#include "scenarios/job.h"
#include "sim/cluster.h"

namespace shardsim::harness {

// One operation's observation, as the ranks' recorders fill it in.
struct Recording {
  // Starts on an operation, after which the job should be this one.
  void begin(const Job& expected, UseListener* uses);
  void end(sim::Outcome outcome);

  const Job* job = nullptr;
  std::unordered_map<std::string_view, int> positions;  // By parameter name.
  Observation observation;
  UseListener* listener = nullptr;
  std::mutex state_mutex;  // Guards the state and the gradients, which all ranks write to.
};

// Writes what one rank's engine does into the recording.
class Recorder final : public Observer {
 public:
  // `usage` is the rank's, and stays current.
  Recorder(int rank, const sim::MemoryUsage& usage, Recording& recording)
      : rank_(rank), usage_(usage), recording_(recording) {}

  void on_phase(int64_t /*step*/, Phase phase) override { phase_ = phase; }
  void on_pin(std::span<const std::string_view> names) override;
  void on_event(Event event) override { observation().events.set(static_cast<size_t>(event)); }
  void on_use(const ParameterUse& use) override;
  void on_shard(const ShardView& shard) override;

  std::function<void(const ParameterUse&)> before_use;

 private:
  RankObservation& observation() { return recording_.observation.ranks[rank_]; }
  int rank_;
  const sim::MemoryUsage& usage_;
  Recording& recording_;
  Phase phase_ = Phase::forward;
  int64_t pinned_bytes_ = 0;
};

// Keeps the error that the work throws, and throws it on.
void noting_errors(RankObservation& own, const std::function<void()>& work);

// After a stop. A rank that got through the operation hears of it at its next collective.
void meet_the_others(Communicator& communicator, RankObservation& own);

}  // namespace shardsim::harness
