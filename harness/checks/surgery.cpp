// The new state is the old one with the plan carried out on whole values, and an edit reaches the
// master weights.
#include "harness/checks/state.h"
#include "harness/reference/reference.h"
#include "harness/reference/rounding.h"

namespace shardsim::harness {
namespace {

using Action = models::Origin::Action;

constexpr const char* lost_edit =
    "an edit did not reach the master weights, so the next step undoes it";

class SurgeryCheck {
 public:
  explicit SurgeryCheck(const CheckInput& input)
      : job_(input.job),
        expected_(input.expected),
        before_(input.before),
        after_(input.observed.state),
        wrong_(input.job) {}

  void run(Results& results) {
    for (size_t p = 0; p < job_.parameters().size(); ++p) {
      check_weight(p);
      compare_optimizer_state(p, origin(p).in_place ? "kept" : "new", after_.optimizer[p],
                              expected_optimizer(p), wrong_);
    }
    if (in_range_) {
      wrong_.report(results);
    } else {
      results.undecided = "the exact result of the change is not finite in the parameter's type";
    }
  }

 private:
  const models::Origin& origin(size_t p) const { return expected_.plan.origins[p]; }
  DType dtype(size_t p) const { return job_.parameters()[p].dtype; }

  void check_weight(size_t p) {
    const models::Origin& origin = this->origin(p);
    if (origin.action == Action::measure) {
      // From the new matrices, which are checked in their own right.
      const auto& lm = std::get<models::CausalLmSpec>(job_.model);
      if (wrong_.empty()) {
        compare(p, "DoRA magnitude",
                reference_norms(lm, lm.modules[origin.module], after_.weights));
      }
    } else if (origin.action == Action::merge) {
      const auto& lm = std::get<models::CausalLmSpec>(expected_.earlier_model);
      const models::LmModule& module = lm.modules[origin.module];
      const auto merge =
          origin.from == module.weight ? reference_merged_weight : reference_merged_bias;
      compare(p, "merged weight", merge(lm, module, before_.weights));
    } else {
      if (origin.action == Action::assign && origin.in_place &&
          same_bits(after_.weights[p], before_.weights[origin.from])) {
        wrong_.explain(p, lost_edit);
      }
      wrong_.compare_exactly(
          p,
          origin.in_place && origin.action == Action::none ? "untouched weight" : "changed weight",
          after_.weights[p], expected_weight(p));
    }
  }

  std::vector<float> expected_weight(size_t p) const {
    const models::Origin& origin = this->origin(p);
    const std::vector<float>& given = expected_.values[p];
    if (origin.from < 0) return given;
    std::vector<float> weight = before_.weights[origin.from];
    if (origin.action == Action::resize) {
      weight.insert(weight.end(), given.begin(), given.end());
      weight.resize(job_.parameters()[p].numel());
    }
    for (size_t i = 0; i < weight.size(); ++i) {
      const float visible = reference_rounding(dtype(p), weight[i]);
      if (!origin.in_place) weight[i] = visible;
      if (origin.action == Action::assign && !same_bits({&visible, 1}, {&given[i], 1})) {
        weight[i] = given[i];
      }
    }
    return weight;
  }

  OptimizerState expected_optimizer(size_t p) const {
    if (!origin(p).in_place) return {};
    OptimizerState state = before_.optimizer[origin(p).from];
    for (std::vector<float>* moment : {&state.first_moment, &state.second_moment}) {
      if (!moment->empty()) moment->resize(job_.parameters()[p].numel());
    }
    return state;
  }

  // Rounded to the parameter's type. Where that changes nothing the old master stays, and it lies
  // within one more rounding.
  void compare(size_t p, std::string_view what, const BoundedValues& expected) {
    const std::vector<float>& found = after_.weights[p];
    if (!wrong_.same_length(p, what, found.size(), expected.values.size())) return;
    const Narrowing narrowing(dtype(p));
    for (int64_t i = 0; i < std::ssize(found); ++i) {
      const double size = std::abs(expected.values[i]);
      double bound = expected.bounds[i];
      bound += narrowing.error(size + bound);
      bound += std::max(narrowing.unit * (size + bound), narrowing.underflow);
      in_range_ = in_range_ && size + bound <= narrowing.largest;
      wrong_.compare(p, what, i, found[i], expected.values[i], bound);
    }
  }

  const Job& job_;
  const Expectation& expected_;
  const State& before_;
  const State& after_;
  Mismatches wrong_;
  bool in_range_ = true;
};

void check_masters(const Job& job, const Observation& observed, Results& results) {
  const std::vector<int> wrong =
      ranks_where(job, [&](int rank) { return !observed.ranks[rank].stale_masters.empty(); });
  if (wrong.empty()) return;
  results.add(wrong, observed.ranks[wrong[0]].stale_masters[0],
              concat(lost_edit,
                     "\nthe weight and its master differ; write both, with GatheredParameters and "
                     "deepspeed.utils.safe_set_full_fp32_param"));
}

void judge_surgery(const CheckInput& input, Results& results) {
  const Job& job = input.job;
  if (input.is(Activity::before_update) && results.is_clean())
    check_masters(job, input.observed, results);
  if (!input.is(Activity::change)) return;
  results.count(std::ssize(job.parameters()));
  if (!check_declarations(job, input.observed.state, results)) return;
  SurgeryCheck(input).run(results);
  check_position(job, input.observed, input.before.progress, input.before.cursor, results);
}

}  // namespace

CheckKind surgery_check() {
  return {.name = "surgery", .make = stateless<judge_surgery>, .suffices = true};
}

}  // namespace shardsim::harness
