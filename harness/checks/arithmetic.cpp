#include <iomanip>
#include <numeric>

#include "harness/checks/arithmetic.h"
#include "harness/checks/comparison.h"
#include "support/random.h"

namespace shardsim::harness {
namespace {

// The rounding of the narrowest type that the model computes in.
double unit_of(const Job& job) {
  double unit = relative_bound<float>(1);
  for (const models::ParameterSpec& parameter : job.parameters()) {
    unit = std::max(unit, Narrowing(parameter.dtype).unit);
  }
  return unit;
}

// Half of that type's digits.
double tolerance_of(const Job& job) {
  return std::sqrt(unit_of(job));
}

// By parameter. A gradient that is absent counts as zeros.
std::vector<double> distances_between(const Gradients& a, const Gradients& b) {
  std::vector<double> distances;
  for (size_t p = 0; p < a.size(); ++p) {
    const auto of = [p](const Gradients& all) {
      return p < all.size() && all[p] ? std::span(*all[p]) : std::span<const float>();
    };
    const auto [one, other] = std::pair(of(a), of(b));
    double squares = 0;
    for (size_t i = 0; i < std::max(one.size(), other.size()); ++i) {
      const double gap = (i < one.size() ? double{one[i]} : 0) - (i < other.size() ? other[i] : 0);
      squares += gap * gap;
    }
    distances.push_back(std::sqrt(squares));
  }
  return distances;
}

double norm_over(std::span<const double> distances) {
  return std::sqrt(std::inner_product(distances.begin(), distances.end(), distances.begin(), 0.0));
}

// Each weight, up or down by about one rounding of its type.
models::Weights nudged(const Job& job, models::Weights weights, uint64_t draw) {
  Random random = Random(job.seed).fork("nudges").fork(draw);
  for (size_t p = 0; p < weights.size(); ++p) {
    const DType dtype = job.parameters()[p].dtype;
    const double unit = std::max(relative_bound<float>(1), Narrowing(dtype).unit);
    for (float& value : weights[p]) {
      const double factor = 1 + (random.below(2) == 0 ? -1.5 : 1.5) * unit;
      value = reference_rounding(dtype, static_cast<float>(value * factor));
    }
  }
  return weights;
}

class ArithmeticCheck {
 public:
  ArithmeticCheck(const Reference& reference, const models::Weights& weights, double loss_scale)
      : job_(reference.job), reference_(reference), weights_(weights), loss_scale_(loss_scale) {}

  void compare(int rank, int64_t index, const MicroBatch& found, const MicroBatch& expected) {
    if (!std::isfinite(expected.loss)) return;
    const Pair pair{found, expected, distances_between(expected.gradients, {}),
                    distances_between(expected.gradients, found.gradients)};
    Slack slack{.by_parameter = std::vector<double>(pair.sizes.size())};
    const auto is_near = [&] { return loss_is_near(pair, slack) && !wrong_parameter(pair, slack); };
    if (is_near()) return;
    slack = slack_in_fp32(rank, index, expected);
    const int nudges = message_.empty() ? nudges_before_a_finding : nudges_after_one;
    for (int draw = 0; draw < nudges && !is_near(); ++draw) {
      add_noise(slack, expected,
                reference_.pass(nudged(job_, weights_, draw), loss_scale_, rank, index));
    }
    if (is_near()) return;
    const std::optional<size_t> wrong = wrong_parameter(pair, slack);
    ranks_.insert(rank);
    if (!message_.empty()) return;
    message_ = concat("before any reduction, a rank's pass is not that of unsharded training\n",
                      std::setprecision(6), "on rank ", rank, ", micro-batch ", index,
                      " has a loss of ", found.loss, ", expected ", expected.loss);
    if (!wrong) return;
    parameter_ = job_.parameters()[*wrong].name;
    message_ +=
        concat("\nthis gradient, of norm ", distances_between(found.gradients, {})[*wrong], ", is ",
               pair.distances[*wrong], " from the expected one, of norm ", pair.sizes[*wrong]);
  }

  void report(Results& results) const {
    if (ranks_.empty()) return;
    results.add({ranks_.begin(), ranks_.end()}, parameter_, message_);
  }

 private:
  struct Pair {
    const MicroBatch& found;
    const MicroBatch& expected;
    // By parameter: the expected gradient's norm, and the other's distance from it.
    std::vector<double> sizes;
    std::vector<double> distances;
  };

  // What the reference's own roundings show may be added to the tolerance.
  struct Slack {
    double loss = 0;
    double whole = 0;
    std::vector<double> by_parameter;
  };

  static constexpr double magnified = 8;
  // A gradient whose terms cancel is nothing but roundings. In a saturated softmax it is a single
  // one, which many passes in a row may happen not to make.
  static constexpr int nudges_before_a_finding = 32;
  static constexpr int nudges_after_one = 4;

  // Few elements, or a steep function, can magnify the roundings.
  Slack slack_in_fp32(int rank, int64_t index, const MicroBatch& expected) const {
    const MicroBatch wide = reference_.in_fp32(weights_, loss_scale_, rank, index);
    std::vector<double> noise = distances_between(expected.gradients, wide.gradients);
    for (double& each : noise) each *= magnified;
    const double whole = norm_over(noise);
    return {magnified * std::abs(wide.loss - expected.loss), whole, std::move(noise)};
  }

  static void add_noise(Slack& slack, const MicroBatch& expected, const MicroBatch& other) {
    std::ranges::transform(
        slack.by_parameter, distances_between(expected.gradients, other.gradients),
        slack.by_parameter.begin(),
        [](double had, double noise) { return std::fmax(had, magnified * noise); });
  }

  bool loss_is_near(const Pair& pair, const Slack& slack) const {
    return within(pair.found.loss, pair.expected.loss,
                  tolerance_ * (1 + pair.expected.loss) + slack.loss);
  }

  // The first that is too far off by itself, or else the furthest, if all together are.
  std::optional<size_t> wrong_parameter(const Pair& pair, const Slack& slack) const {
    const double size = norm_over(pair.sizes);
    const double distance = norm_over(pair.distances);
    // In fp16, one way to compute a gradient may overflow where another does not.
    if (!std::isfinite(size) || (job_.uses_fp16() && !std::isfinite(distance))) return std::nullopt;
    for (size_t p = 0; p < pair.sizes.size(); ++p) {
      const models::ParameterSpec& parameter = job_.parameters()[p];
      const double underflow = std::max(underflow_bound(1), Narrowing(parameter.dtype).underflow);
      const double floor = magnified * underflow * std::sqrt(parameter.numel());
      if (!within(pair.distances[p], 0,
                  tolerance_ * pair.sizes[p] + slack.by_parameter[p] + floor)) {
        return p;
      }
    }
    if (distance <= tolerance_ * size + slack.whole + underflow_bound(1)) return std::nullopt;
    return std::ranges::max_element(pair.distances) - pair.distances.begin();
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
                        double loss_scale, const Observation& observed, Results& results) {
  ArithmeticCheck check(reference, weights, loss_scale);
  double sum = 0;
  reference.visit(weights, loss_scale, [&](int rank, int64_t index, const MicroBatch& expected) {
    const RankObservation& own = observed.ranks[rank];
    check.compare(rank, index, {own.losses.at(index), own.gradients.at(index)}, expected);
    results.count();
    sum += reference.job.copies_of(rank) * expected.loss;
  });
  check.report(results);
  return sum / reference.job.dp() / reference.job.config.accumulation_steps;
}

double arithmetic_loss_bound(const Job& job, double loss) {
  return tolerance_of(job) * (1 + std::abs(loss));
}

}  // namespace shardsim::harness
