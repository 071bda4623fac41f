// All ranks begin with rank 0's buffers. From then on, only the model changes a rank's own.
#include "harness/checks/state.h"

namespace shardsim::harness {
namespace {

void judge_module_buffers(const CheckInput& input, Results& results) {
  const Job& job = input.job;
  const State& state = input.observed.state;
  if (input.is(Activity::build)) {
    check_buffers(
        job, state, "rank 0's", [&](int) { return initial_buffers(job.buffers, 0); }, results);
  } else if (input.is(Activity::step) || input.is(Activity::change)) {
    const auto left = [&](int rank) {
      const models::BufferBytes& before = input.before.buffers[rank];
      return input.is(Activity::step) ? updated_buffers(job.buffers, before, rank, job.step)
                                      : before;
    };
    check_buffers(job, state, "as the model left it", left, results);
  }
}

}  // namespace

CheckKind module_buffers_check() {
  return {.name = "weights", .make = stateless<judge_module_buffers>};
}

}  // namespace shardsim::harness
