#pragma once

#include <memory>

#include "harness/checks/expectation.h"
#include "harness/checks/results.h"
#include "support/text.h"

namespace shardsim::harness {

// All that a check may read. It never sees a target's insides.
struct CheckInput {
  bool is(Activity activity) const { return observed.activity == activity; }
  // A load of a checkpoint that is absent or damaged.
  bool is_refusal_due() const {
    return is(Activity::load) && !job.is_script &&
           (expected.checkpoint == nullptr || !expected.checkpoint->damage.empty());
  }
  // Errors and time-outs are then what was asked for, and only `recovery` judges them.
  bool expects_errors() const {
    return observed.has_fault_that(sim::Promise::stop) || is_refusal_due() ||
           is(Activity::inspection);
  }

  const Job& job;
  const Observation& observed;
  const Expectation& expected;
  const State& before;
  const models::Weights& computing;   // What a pass from that state should compute with.
  bool has_values = false;            // They were asked for, and the ranks got through.
  bool has_spoiled_gradient = false;  // By a fault, in this step.
  int jobs = 1;
  Tick tick = [] {};
};

// A run has one of each kind.
class Check {
 public:
  virtual ~Check() = default;

  // Before a pass: who is to see each use of a parameter, until the next `judge`.
  virtual UseListener* listen(const Job& /*job*/, const models::Weights& /*computing*/) {
    return nullptr;
  }
  virtual void judge(const CheckInput& input, Results& results) = 0;
};

// Each file of this folder that harness/CMakeLists.txt registers describes one.
struct CheckKind {
  std::string_view name;  // That it counts and reports under. Several may share one.
  std::function<std::unique_ptr<Check>()> make;
  bool needs_values = true;  // It is then called only with input that has them.
  bool suffices = false;  // For a pass: a run that has made none of these has checked too little.
  std::vector<std::string> covers;  // Its names in the report of a script.
};

// In the order in which they run, so each may take for granted what those before it have verified.
const std::vector<CheckKind>& check_kinds();

// For a check that remembers nothing.
template <void (*function)(const CheckInput&, Results&)>
std::unique_ptr<Check> stateless() {
  struct Stateless final : Check {
    void judge(const CheckInput& input, Results& results) override { function(input, results); }
  };
  return std::make_unique<Stateless>();
}

}  // namespace shardsim::harness
