// Situations in which bugs are known to hide. A campaign counts how many of its cases reach each.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/observations/observation.h"
#include "scenarios/program.h"

namespace shardsim::harness {

std::vector<std::string> declared_situations();

// Follows a run, and collects those that it reaches.
class Situations {
 public:
  // Each operation, with the job and the state that it began from.
  void before(const Operation& operation, const Job& job, const State& state);
  void after_step(const Job& job, const State& before, const Observation& observed);
  void after_restart(const Job& saved, const Job& job, const std::string& tag, bool is_fallback);
  void after_fault(sim::FaultKind kind) { reached_.emplace(name_of(kind)); }
  void after_interrupted_save(bool committed);

  const std::set<std::string>& reached() const { return reached_; }

 private:
  std::set<std::string> reached_;
  bool follows_surgery_ = false;
  std::set<std::string> saved_after_surgery_;
};

}  // namespace shardsim::harness
