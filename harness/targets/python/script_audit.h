#pragma once

#include "harness/checks/checks.h"
#include "harness/targets/python/script_engine.h"
#include "harness/targets/python/script_report.h"
#include "harness/targets/python/script_stretch.h"

namespace shardsim::harness::python {

// Judges the values of a script's ZeRO-3 engine, with the checks of a scenario wherever those need
// no reference model. Each judgement starts from the state that was shown at the last pause.
class Audit {
 public:
  using Stretches = std::span<const Stretch>;  // By rank.

  // Findings go to the report, which must outlive this.
  Audit(Topology topology, int jobs, ScriptReport& report);

  const Job& job() const { return engine_.job; }

  // Around each stretch. There is no listener until a state has been shown.
  UseListener* begin_stretch();
  void end_stretch(Stretches stretches, std::span<const sim::FiredFault> fired);

  // At a pause in an engine: first what it is, and then its state, if that is shown.
  void describe(const Json& description, bool is_new);
  void take_state(Stretches stretches, Observation shown);

 private:
  void sort_uses_after_edits(Stretches stretches);
  void check_uses_after_edits(const State& state);
  void check_losses(Stretches stretches);
  void check_saves(Stretches stretches);
  void check_poison(const State& state);
  void check_before_update(Stretches stretches);
  void check_step(Observation& shown);
  void check_reduction(Observation& shown);
  void check_finite_gradients(const Observation& shown);

  Results& results() { return report_.run.results; }
  bool clean() { return results().findings.empty() && results().undecided.empty(); }

  int jobs_;
  ScriptReport& report_;
  ScriptEngine engine_;
  std::optional<State> state_;
  std::optional<models::Weights> narrowed_;
  QuantizedBlocks blocks_;
  std::optional<WeightsCheck> weights_;
  std::vector<std::pair<int, Message>> awaiting_state_;  // Uses after an edit, with their ranks.
  // Of the step under way.
  std::vector<std::vector<Stretch::NamedGradients>> gradients_;
  bool edited_gradients_ = false;
  bool spoiled_ = false;
};

}  // namespace shardsim::harness::python
