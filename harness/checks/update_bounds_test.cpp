#include "harness/checks/update_bounds.h"

#include <gtest/gtest.h>

namespace shardsim::harness {
namespace {

// The worst of an Adam's errors in 2000 steps, as a multiple of its bound. It keeps its betas and
// their powers in fp32, and its rate is `factor` times the due one.
double worst_error(bool rounds_betas, float factor) {
  const OptimizerConfig config{
      .kind = OptimizerKind::adamw, .learning_rate = 0x1p-7, .weight_decay = 0};
  const auto beta1 = static_cast<float>(config.beta1);
  const auto beta2 = static_cast<float>(config.beta2);
  float first = 0;
  float second = 0;
  float power1 = 1;
  float power2 = 1;
  double worst = 0;
  for (int done = 0; done < 2000; ++done) {
    const float gradient = 1.5F + std::sin(static_cast<float>(done));
    const Element before{0, first, second};
    Element exact{0, config.beta1 * first + (1 - config.beta1) * gradient,
                  config.beta2 * second + (1 - config.beta2) * gradient * gradient};
    exact.weight =
        -config.learning_rate * exact.first_moment / (1 - std::pow(config.beta1, done + 1)) /
        (std::sqrt(exact.second_moment / (1 - std::pow(config.beta2, done + 1))) + config.epsilon);

    first = beta1 * first + (1 - beta1) * gradient;
    second = beta2 * second + (1 - beta2) * gradient * gradient;
    power1 *= beta1;
    power2 *= beta2;
    const float weight = -factor * 0x1p-7F * first / (1 - power1) /
                         (std::sqrt(second / (1 - power2)) + static_cast<float>(config.epsilon));

    const Element bound = UpdateBounds(config, done, rounds_betas)(before, gradient, exact);
    worst = std::max({worst, std::abs(weight - exact.weight) / bound.weight,
                      std::abs(first - exact.first_moment) / bound.first_moment,
                      std::abs(second - exact.second_moment) / bound.second_moment});
  }
  return worst;
}

TEST(UpdateBounds, AllowForBetasInFp32OnlyWhereAsked) {
  EXPECT_LT(worst_error(true, 1), 1);
  EXPECT_GT(worst_error(false, 1), 10);
  EXPECT_GT(worst_error(true, 1.001F), 1);
}

}  // namespace
}  // namespace shardsim::harness
