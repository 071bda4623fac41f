#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "engine/config.h"
#include "harness/checks/comparison.h"

namespace shardsim::harness {

// One element's state, or a bound for each part of it.
struct Element {
  double weight = 0;
  double first_moment = 0;
  double second_moment = 0;
};

// How far an fp32 update may lie from the exact one. Each formula follows the error through the
// update's own steps, and charges a step for its roundings, those of its constants included.
class UpdateBounds {
 public:
  UpdateBounds(const OptimizerConfig& config, int64_t updates_before, bool rounds_betas)
      : config_(config),
        step_size_(config.learning_rate / (1 - std::pow(config.beta1, updates_before + 1))),
        correction2_(1 - std::pow(config.beta2, updates_before + 1)),
        intake_(updates_before == 0 ? 1 : 1 - config.dampening) {
    if (!rounds_betas) return;
    beta_error_ = unit_;
    // Each factor of a power brings its own rounding, and that of a product.
    const auto factors = static_cast<double>(updates_before + 1);
    for (const double beta : {config.beta1, config.beta2}) {
      const double power = std::pow(beta, factors);
      correction_error_ += 2 * factors * unit_ * power / (1 - power);
    }
  }

  Element operator()(const Element& before, double gradient, const Element& after) const {
    const double g = input_size(before, gradient);
    return config_.kind == OptimizerKind::sgd ? sgd(before, g) : adam(before, g, after);
  }

  bool constants_in_range(double clipping) const {
    return std::ranges::all_of(
        std::array{clipping, config_.learning_rate, config_.weight_decay, config_.epsilon,
                   config_.momentum, config_.beta1, config_.beta2},
        [](double value) { return value == 0 || std::isnormal(static_cast<float>(value)); });
  }

  bool values_in_range(const Element& before, double gradient, const Element& after) const {
    const double g = input_size(before, gradient);
    const auto fits = [](double value) {
      return std::abs(value) <= std::numeric_limits<float>::max();
    };
    return fits(config_.kind == OptimizerKind::sgd ? g : g * g) && fits(after.weight) &&
           fits(after.first_moment);
  }

 private:
  double input_size(const Element& before, double gradient) const {
    const double l2_decay = config_.kind == OptimizerKind::adamw ? 0 : config_.weight_decay;
    return std::abs(gradient) + l2_decay * std::abs(before.weight);
  }

  // g has met 3 roundings: the clipping factor, its product, and the decay's addition.
  Element adam(const Element& before, double g, const Element& after) const {
    const double m =
        rounded(6, config_.beta1 * std::abs(before.first_moment) + (1 - config_.beta1) * g) +
        beta_error_ * g;
    const double v =
        rounded(10, config_.beta2 * before.second_moment + (1 - config_.beta2) * g * g) +
        beta_error_ * g * g;
    const auto step = [&](double first, double second) {
      return step_size_ * first /
             (std::sqrt(std::max(second, 0.0) / correction2_) + config_.epsilon);
    };
    const double exact = step(std::abs(after.first_moment), after.second_moment);
    const double largest = step(std::abs(after.first_moment) + m, after.second_moment - v);
    const double decayed =
        std::abs(before.weight * (1 - (config_.kind == OptimizerKind::adamw
                                           ? config_.learning_rate * config_.weight_decay
                                           : 0)));
    return {
        largest - exact + rounded(8, largest) + correction_error_ * largest + rounded(3, decayed),
        m, v};
  }

  Element sgd(const Element& before, double g) const {
    const double buffer = config_.momentum * std::abs(before.first_moment) + intake_ * g;
    double direction = config_.momentum == 0 ? g : buffer;
    if (config_.nesterov) direction = g + config_.momentum * buffer;
    return {rounded(12, config_.learning_rate * direction) + rounded(1, std::abs(before.weight)),
            rounded(6, buffer)};
  }

  double rounded(int roundings, double size) const {
    return roundings * (unit_ * size + underflow_bound(1));
  }

  OptimizerConfig config_;
  double step_size_;
  double correction2_;
  double intake_;
  double beta_error_ = 0;
  double correction_error_ = 0;                   // Relative, of both bias corrections together.
  double unit_ = relative_bound<float>(12) / 12;  // Covers up to 12 roundings in a row.
};

}  // namespace shardsim::harness
