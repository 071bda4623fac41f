#pragma once

#include <nlohmann/json_fwd.hpp>

#include "harness/targets/engine/engine_executor.h"

namespace shardsim::harness {

// One kind of fault at every call at which it can fire, in a run each.
class Sweep {
 public:
  // A run in which the promise was broken, or could not be judged.
  struct Miss {
    sim::Fault fault;
    Verdict verdict = Verdict::fail;
    Finding finding;
  };

  struct Result {
    std::string_view fault;
    Report undisturbed;
    int64_t points = 0;
    int64_t stops = 0;  // Runs in which the job stopped, or a load was refused.
    std::vector<Miss> misses;

    // Inconclusive if the fault can fire nowhere.
    Verdict verdict() const;
  };

  // Runs the scenario without any fault, its own included, to find the points. No `ranks` is all.
  Sweep(Scenario scenario, const sim::FaultKind& kind, const std::vector<int>& ranks, int jobs);

  int64_t points() const { return std::ssize(points_); }
  // Shows the result so far, after each point. Each of the jobs holds a whole run.
  Result run(int jobs, const std::function<void(const Result&)>& on_progress) const;

 private:
  Result try_point(const sim::Fault& fault) const;

  Scenario scenario_;
  const sim::FaultKind& kind_;
  Report undisturbed_;
  std::vector<sim::Fault> points_;
};

nlohmann::ordered_json to_json(const Sweep::Result& result);

}  // namespace shardsim::harness
