#include "harness/reference/gradient_sum.h"

#include <gtest/gtest.h>

#include "support/random.h"

namespace shardsim::harness {
namespace {

struct Verdicts {
  int ring_outside = 0;
  int halved_inside = 0;
};

// A ring in bf16, as NCCL sums, of gradients that mostly agree in sign.
Verdicts judge_ring(int dp, bool sums_on_the_wire) {
  constexpr int numel = 2000;
  Job job{.topology = {dp}, .sums_on_the_wire = sums_on_the_wire};
  job.config.precision.accumulation = DType::f32;
  GradientSum sum(job, {.shape = {numel}, .dtype = DType::bf16});
  Random random(0);
  std::vector<float> ring(numel);
  for (int rank = 0; rank < dp; ++rank) {
    std::vector<float> gradient(numel);
    for (int i = 0; i < numel; ++i) {
      gradient[i] = round_to(DType::bf16, static_cast<float>(1 + random.normal() / 4));
      ring[i] = round_to(DType::bf16,
                         ring[i] + round_to(DType::bf16, gradient[i] / static_cast<float>(dp)));
    }
    sum.add(gradient);
  }
  sum.end_micro_batch(true);
  const ReferenceGradient expected = std::move(sum).finish();
  Verdicts verdicts;
  for (int i = 0; i < numel; ++i) {
    verdicts.ring_outside += std::abs(ring[i] - expected.mean[i]) > expected.bound[i] ? 1 : 0;
    verdicts.halved_inside += std::abs(ring[i] / 2 - expected.mean[i]) <= expected.bound[i] ? 1 : 0;
  }
  return verdicts;
}

TEST(GradientSum, OnlyNcclsBoundAllowsARingInSixteenBits) {
  EXPECT_GT(judge_ring(64, false).ring_outside, 0);
  for (const int dp : {2, 8, 64}) {
    EXPECT_EQ(judge_ring(dp, true).ring_outside, 0) << dp;
    EXPECT_EQ(judge_ring(dp, true).halved_inside, 0) << dp;
  }
}

}  // namespace
}  // namespace shardsim::harness
