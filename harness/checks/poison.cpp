// No weight of a script holds poison. A scenario's are known, so it has no need of this.
#include "harness/checks/comparison.h"

namespace shardsim::harness {
namespace {

void judge_poison(const CheckInput& input, Results& results) {
  if (!input.job.is_script || !input.observed.shows_state() || !results.is_clean()) return;
  results.cover("poison");
  Mismatches wrong(input.job);
  for (size_t p = 0; p < input.job.parameters().size(); ++p) {
    const DType dtype = input.job.parameters()[p].dtype;
    const std::vector<float>& values = input.observed.state.weights[p];
    const auto found =
        std::ranges::find_if(values, [&](float it) { return is_poisoned(it, dtype); });
    if (found == values.end()) continue;
    wrong.add(p, concat("a weight holds poison, as it does if it was never initialised\nelement ",
                        found - values.begin(), " is ", *found));
  }
  wrong.report(results);
}

}  // namespace

CheckKind poison_check() {
  return {.name = "weights", .make = stateless<judge_poison>, .covers = {"poison"}};
}

}  // namespace shardsim::harness
