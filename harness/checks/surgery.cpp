#include "harness/checks/checks.h"
#include "harness/checks/state.h"

namespace shardsim::harness {
namespace {

using Action = models::Origin::Action;

class SurgeryCheck {
 public:
  SurgeryCheck(const Job& job, const Surgery& surgery, const State& after)
      : job_(job), surgery_(surgery), after_(after), wrong_(job, Check::surgery) {}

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
  const models::Origin& origin(size_t p) const { return surgery_.plan.origins[p]; }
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
      const auto& lm = std::get<models::CausalLmSpec>(surgery_.model_before);
      const models::LmModule& module = lm.modules[origin.module];
      const auto merge =
          origin.from == module.weight ? reference_merged_weight : reference_merged_bias;
      compare(p, "merged weight", merge(lm, module, surgery_.before.weights));
    } else {
      if (origin.action == Action::assign && origin.in_place &&
          same_bits(after_.weights[p], surgery_.before.weights[origin.from])) {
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
    const std::vector<float>& given = surgery_.values[p];
    if (origin.from < 0) return given;
    std::vector<float> weight = surgery_.before.weights[origin.from];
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
    OptimizerState state = surgery_.before.optimizer[origin(p).from];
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
  const Surgery& surgery_;
  const State& after_;
  Mismatches wrong_;
  bool in_range_ = true;
};

}  // namespace

void check_surgery(const Job& job, const Surgery& surgery, const Observation& observed,
                   Results& results) {
  results.count(Check::surgery, std::ssize(job.parameters()));
  if (!check_declarations(job, observed.state, Check::surgery, results)) return;
  SurgeryCheck(job, surgery, observed.state).run(results);
  check_position(job, observed, surgery.before.progress, surgery.before.cursor, Check::surgery,
                 results);
}

}  // namespace shardsim::harness
