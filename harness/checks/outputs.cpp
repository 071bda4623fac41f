// Each module of a script's model gives what its twin gives, and leaves the same buffers.
#include "harness/checks/comparison.h"

namespace shardsim::harness {
namespace {

void judge_outputs(const CheckInput& input, Results& results) {
  judge_comparisons(input, results);
  if (results.count_of("outputs") > 0) results.cover("outputs");
}

}  // namespace

CheckKind outputs_check() {
  return {.name = "outputs", .make = stateless<judge_outputs>, .covers = {"outputs"}};
}

}  // namespace shardsim::harness
