#include "harness/checks/state.h"

namespace shardsim::harness {
namespace {

std::string describe(const Declaration& declared) {
  return concat(declared.trainable ? "trainable " : "frozen ", name_of(declared.dtype), " ",
                format_shape(declared.shape));
}

std::string describe(const Progress& progress) {
  const auto& [value, tolerance, clean_steps] = progress.loss_scale;
  return concat(count_of(progress.steps, "step"), " (", progress.applied_steps,
                " applied), and a loss scale of ", value, " (tolerance ", tolerance, ", ",
                count_of(clean_steps, "clean step"), ")");
}

}  // namespace

bool check_declarations(const Job& job, const State& state, Results& results) {
  if (!state.surplus.empty()) {
    results.add(all_ranks(job), *state.surplus.begin(),
                "the engine holds it, but the model should not have it");
    return false;
  }
  Mismatches wrong(job);
  for (size_t p = 0; p < job.parameters().size(); ++p) {
    const models::ParameterSpec& spec = job.parameters()[p];
    const Declaration expected{spec.shape, spec.dtype, spec.trainable};
    if (p >= state.declared.size() || !state.declared[p]) {
      wrong.add(p, "the engine does not hold it");
    } else if (*state.declared[p] != expected) {
      wrong.add(p,
                concat("it is ", describe(*state.declared[p]), ", expected ", describe(expected)));
    }
  }
  wrong.report(results);
  return wrong.empty();
}

void check_position(const Job& job, const Observation& observed, const Progress& progress,
                    uint64_t cursor, Results& results) {
  std::vector<int> wrong =
      ranks_where(job, [&](int rank) { return observed.ranks[rank].progress != progress; });
  if (!wrong.empty()) {
    const std::string message =
        concat("rank ", wrong[0], " has ", describe(observed.ranks[wrong[0]].progress),
               "\nexpected ", describe(progress));
    results.add(std::move(wrong), "", message);
  } else if (observed.state.cursor != cursor) {
    results.add(all_ranks(job), "",
                concat("the next sample is ", observed.state.cursor, ", expected ", cursor));
  }
}

void compare_optimizer_state(size_t parameter, std::string_view adjective,
                             const OptimizerState& found, const OptimizerState& expected,
                             Mismatches& wrong, bool with_count) {
  if (with_count && found.updates != expected.updates) {
    wrong.add(parameter, concat("the optimizer has counted ", found.updates, " updates, expected ",
                                expected.updates));
  }
  wrong.compare_exactly(parameter, concat(adjective, " first moment"), found.first_moment,
                        expected.first_moment);
  wrong.compare_exactly(parameter, concat(adjective, " second moment"), found.second_moment,
                        expected.second_moment);
}

void check_buffers(const Job& job, const State& state, std::string_view what,
                   const std::function<models::BufferBytes(int rank)>& expected_of,
                   Results& results) {
  if (state.buffers.empty()) return;
  results.count(job.dp() * std::ssize(job.buffers));
  std::vector<int> wrong =
      ranks_where(job, [&](int rank) { return state.buffers[rank] != expected_of(rank); });
  if (wrong.empty()) return;
  const models::BufferBytes& found = state.buffers[wrong[0]];
  const models::BufferBytes expected = expected_of(wrong[0]);
  const std::string& name =
      job.buffers[std::ranges::mismatch(found, expected).in1 - found.begin()].name;
  results.add(std::move(wrong), name, concat("a module's buffer is not ", what));
}

void check_same_state(const Job& job, const State& expected, const Observation& observed,
                      std::string_view adjective, Results& results) {
  results.count(std::ssize(expected.weights));
  if (!check_declarations(job, observed.state, results)) return;
  Mismatches wrong(job);
  for (size_t p = 0; p < expected.weights.size(); ++p) {
    wrong.compare_exactly(p, concat(adjective, " weight"), observed.state.weights[p],
                          expected.weights[p]);
    compare_optimizer_state(p, adjective, observed.state.optimizer[p], expected.optimizer[p],
                            wrong);
  }
  wrong.report(results);
  check_position(job, observed, expected.progress, expected.cursor, results);
  // On more ranks, the saved ones are dealt out in turn.
  check_buffers(
      job, observed.state, concat("the ", adjective, " one"),
      [&](int rank) { return expected.buffers[rank % expected.buffers.size()]; }, results);
  if (observed.state.structure != expected.structure) {
    results.add(all_ranks(job), "",
                concat("the model's structure is ", observed.state.structure, "\nexpected ",
                       expected.structure));
  }
}

}  // namespace shardsim::harness
