#include "harness/checks/checks.h"
#include "harness/checks/state.h"
#include "harness/observations/digest.h"

namespace shardsim::harness {
namespace {

void check_same_state(const Job& job, const State& expected, const Observation& observed,
                      std::string_view adjective, Results& results) {
  results.count(Check::resume, std::ssize(expected.weights));
  if (!check_declarations(job, observed.state, Check::resume, results)) return;
  Mismatches wrong(job, Check::resume);
  for (size_t p = 0; p < expected.weights.size(); ++p) {
    wrong.compare_exactly(p, concat(adjective, " weight"), observed.state.weights[p],
                          expected.weights[p]);
    compare_optimizer_state(p, adjective, observed.state.optimizer[p], expected.optimizer[p],
                            wrong);
  }
  wrong.report(results);
  check_position(job, observed, expected.progress, expected.cursor, Check::resume, results);
  if (observed.state.structure != expected.structure) {
    results.add(Check::resume, all_ranks(job), "",
                concat("the model's structure is ", observed.state.structure, "\nexpected ",
                       expected.structure));
  }
}

}  // namespace

void check_unchanged_by_save(const Job& job, const State& before, const Observation& observed,
                             Results& results) {
  check_same_state(job, before, observed, "saved", results);
}

void check_restored(const Job& job, const State& saved, const Observation& observed,
                    Results& results) {
  check_same_state(job, saved, observed, "restored", results);
}

void RepeatCheck::on_step(const Job& job, const State& before, const Observation& observed,
                          Results& results) {
  Digest start;
  start.add(before);
  Digest result;
  result.add(observed);
  const auto [first, is_new] = results_.try_emplace(
      concat(job.dp(), " ", job.step, " ", job.cursor, " ", before.progress.applied_steps, " ",
             before.progress.loss_scale.value, " ", start.hex(), " ", before.structure),
      result.hex());
  if (is_new) return;
  results.count(Check::resume);
  if (first->second != result.hex()) {
    results.add(
        Check::resume, all_ranks(job), "",
        "from the same state and at the same size, this step gave other bits before the restart");
  }
}

}  // namespace shardsim::harness
