#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "sim/faults/fault.h"

namespace shardsim::sim {

// Counts one rank's calls through a whole run, restarts included, and says when a fault fires.
class Trigger {
 public:
  // Hears of each call, with its number in the run.
  using Survey = std::function<void(int rank, int64_t index, Call call)>;

  Trigger(int rank, std::span<const Fault> faults, Survey survey = {});

  // An operation begins. A restart belongs to two steps: the one that it leaves, and its own.
  void begin(int64_t step, int64_t other_step);
  void enter(Phase phase) { phase_ = phase; }
  bool in_pass() const { return phase_ == Phase::forward || phase_ == Phase::backward; }

  // The fault that fires at this call, or null.
  const FaultKind* on_call(const Injection& call);
  void on_rename(const std::filesystem::path& from, const std::filesystem::path& to);

  // Of the current operation.
  const std::vector<FiredFault>& fired() const { return fired_; }

 private:
  struct Pending {
    FiredFault firing;
    bool armed = false;
  };

  bool reaches(const Fault& fault, const Collective* collective) const;

  int rank_;
  Survey survey_;
  std::vector<Pending> pending_;
  std::vector<FiredFault> fired_;
  std::array<int64_t, 2> steps_{};
  std::optional<Phase> phase_;
  int64_t calls_ = 0;
  std::map<int64_t, int64_t> calls_by_step_;
};

}  // namespace shardsim::sim
