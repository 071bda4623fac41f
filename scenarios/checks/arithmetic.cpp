#include <iomanip>

#include "scenarios/checks/checks.h"
#include "scenarios/checks/comparison.h"

namespace shardsim::scenarios {
namespace {

// Half the digits of the narrowest type that the model computes in.
double tolerance_of(const Job& job) {
  double unit = relative_bound<float>(1);
  for (const models::ParameterSpec& parameter : job.parameters()) {
    unit = std::max(unit, Narrowing(parameter.dtype).unit);
  }
  return std::sqrt(unit);
}

struct Distance {
  double norm = 0;
  size_t furthest = 0;  // The parameter that adds the most to it.
};

// A gradient that is absent counts as zeros.
Distance distance_between(const Gradients& a, const Gradients& b) {
  Distance distance;
  double most = 0;
  double total = 0;
  for (size_t p = 0; p < std::max(a.size(), b.size()); ++p) {
    const auto of = [p](const Gradients& all) {
      return p < all.size() && all[p] ? std::span(*all[p]) : std::span<const float>();
    };
    const auto [one, other] = std::pair(of(a), of(b));
    double squares = 0;
    for (size_t i = 0; i < std::max(one.size(), other.size()); ++i) {
      const double gap = (i < one.size() ? double{one[i]} : 0) - (i < other.size() ? other[i] : 0);
      squares += gap * gap;
    }
    total += squares;
    if (std::isnan(squares) || squares > most) distance.furthest = p;
    most = std::max(most, squares);
  }
  distance.norm = std::sqrt(total);
  return distance;
}

class ArithmeticCheck {
 public:
  ArithmeticCheck(const Reference& reference, const models::Weights& weights, double loss_scale)
      : job_(reference.job), reference_(reference), weights_(weights), loss_scale_(loss_scale) {}

  void compare(int rank, int64_t index, const MicroBatch& found, const MicroBatch& expected) {
    if (!std::isfinite(expected.loss) || is_near(found, expected, {})) return;
    // Few elements, or a steep function, can magnify the roundings. Then the reference's own show.
    const MicroBatch wide = reference_.in_fp32(weights_, loss_scale_, rank, index);
    const Slack slack{magnified * std::abs(wide.loss - expected.loss),
                      magnified * distance_between(wide.gradients, expected.gradients).norm};
    if (is_near(found, expected, slack)) return;
    ranks_.insert(rank);
    if (!message_.empty()) return;
    message_ = concat("before any reduction, a rank's pass is not that of unsharded training\n",
                      std::setprecision(6), "on rank ", rank, ", micro-batch ", index,
                      " has a loss of ", found.loss, ", expected ", expected.loss);
    if (gradients_are_near(found, expected, slack)) return;
    const Distance distance = distance_between(found.gradients, expected.gradients);
    parameter_ = job_.parameters()[distance.furthest].name;
    message_ += concat("\nits gradients, of norm ", norm_of(found), ", are ", distance.norm,
                       " from the expected ones, of norm ", norm_of(expected));
  }

  void report(Ledger& ledger) const {
    if (ranks_.empty()) return;
    ledger.add(Check::gradients, {ranks_.begin(), ranks_.end()}, parameter_, message_);
  }

 private:
  struct Slack {
    double loss = 0;
    double gradients = 0;
  };

  static constexpr double magnified = 8;

  static double norm_of(const MicroBatch& pass) {
    return distance_between(pass.gradients, {}).norm;
  }

  bool is_near(const MicroBatch& found, const MicroBatch& expected, Slack slack) const {
    return within(found.loss, expected.loss, tolerance_ * (1 + expected.loss) + slack.loss) &&
           gradients_are_near(found, expected, slack);
  }

  bool gradients_are_near(const MicroBatch& found, const MicroBatch& expected, Slack slack) const {
    const double size = norm_of(expected);
    const double distance = distance_between(found.gradients, expected.gradients).norm;
    // In fp16, one way to compute a gradient may overflow where another does not.
    if (!std::isfinite(size) || (job_.uses_fp16() && !std::isfinite(distance))) return true;
    return distance <= tolerance_ * size + slack.gradients + underflow_bound(1);
  }

  const Job& job_;
  const Reference& reference_;
  const models::Weights& weights_;
  double loss_scale_;
  double tolerance_ = tolerance_of(job_);
  std::set<int> ranks_;
  std::string parameter_;
  std::string message_;
};

}  // namespace

std::string why_arithmetic_differs(const Job& job) {
  if (job.quantizes_weights()) return "qwZ's values depend on what is gathered together";
  const auto* lm = std::get_if<models::CausalLmSpec>(&job.model);
  const auto drops = [](const models::LmModule& module) {
    return module.adapter && module.adapter->dropout > 0;
  };
  return lm != nullptr && std::ranges::any_of(lm->modules, drops) ? "dropout draws other masks"
                                                                  : "";
}

double check_arithmetic(const Reference& reference, const models::Weights& weights,
                        double loss_scale, const Observation& observed, Ledger& ledger) {
  ArithmeticCheck check(reference, weights, loss_scale);
  double sum = 0;
  reference.visit(weights, loss_scale, [&](int rank, int64_t index, const MicroBatch& expected) {
    const RankObservation& own = observed.ranks[rank];
    check.compare(rank, index, {own.losses.at(index), own.gradients.at(index)}, expected);
    ledger.count(Check::gradients);
    sum += expected.loss;
  });
  check.report(ledger);
  return sum / reference.job.dp() / reference.job.config.accumulation_steps;
}

double arithmetic_loss_bound(const Job& job, double loss) {
  return tolerance_of(job) * (1 + std::abs(loss));
}

}  // namespace shardsim::scenarios
