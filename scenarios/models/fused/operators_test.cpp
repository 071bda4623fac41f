// The reference runs the fused operators too, so no check of a run can see a fault in them. Here
// each is held, in its result and in every gradient, to its definition on ATen's operators in fp64.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <torch/csrc/autograd/autograd.h>

#include <numbers>

#include "engine/tensor_elements.h"
#include "kernels/kernels.h"
#include "scenarios/models/fused/fused.h"
#include "support/random.h"
#include "support/testing.h"

namespace shardsim::models::fused {
namespace {

using Tensors = std::vector<at::Tensor>;
using Function = std::function<at::Tensor(const Tensors&)>;

constexpr int trials = 40;

class FusedOperator : public testing::TestWithParam<at::ScalarType> {
 protected:
  int64_t up_to(int64_t most) { return 1 + random_.below(most); }
  at::Tensor drawn(at::IntArrayRef shape, at::ScalarType type = GetParam()) const {
    return at::randn(shape, generator_).to(type);
  }

  // The first `varying` inputs get gradients.
  void expect_same(const Function& ours, const Function& plain, const Tensors& inputs,
                   size_t varying) const {
    Tensors narrow;
    Tensors wide;
    for (const at::Tensor& input : inputs) {
      narrow.push_back(input.clone().set_requires_grad(narrow.size() < varying));
      wide.push_back(input.to(at::kDouble).set_requires_grad(wide.size() < varying));
    }
    const at::Tensor found = ours(narrow);
    const at::Tensor expected = plain(wide);
    expect_near(found, expected, "the result");
    const at::Tensor upstream = drawn(found.sizes(), found.scalar_type());
    narrow.resize(varying);
    wide.resize(varying);
    const Tensors slopes = torch::autograd::grad({found}, narrow, {upstream});
    const Tensors exact = torch::autograd::grad({expected}, wide, {upstream.to(at::kDouble)});
    for (size_t i = 0; i < varying; ++i) expect_near(slopes[i], exact[i], std::to_string(i));
  }

  // Of each element: one rounding to its type, after sums in fp32 of terms whose size is about 1.
  static void expect_near(const at::Tensor& found, const at::Tensor& exact,
                          const std::string& what) {
    ASSERT_EQ(found.sizes(), exact.sizes()) << what;
    if (found.numel() == 0) return;
    const at::ScalarType type = found.scalar_type();
    const double unit = type == at::kBFloat16 ? 0x1p-8 : type == at::kHalf ? 0x1p-11 : 0x1p-24;
    const at::Tensor bound = exact.abs().mul(unit).add(exact.abs().max().add(1).mul(0x1p-18));
    EXPECT_TRUE(found.to(at::kDouble).sub(exact).abs().le(bound).all().item<bool>())
        << what << " of shape " << found.sizes() << " is off by "
        << found.to(at::kDouble).sub(exact).abs().max().item<double>();
  }

 private:
  Random random_{0};
  at::Generator generator_ = at::detail::createCPUGenerator(0);
};

TEST_P(FusedOperator, Linear) {
  for (int i = 0; i < trials; ++i) {
    const int64_t inputs = up_to(32);
    expect_same([](const Tensors& x) { return fused::linear(x[0], x[1]); },
                [](const Tensors& x) { return x[0].matmul(x[1].t()); },
                {drawn({up_to(20), inputs}), drawn({up_to(32), inputs})}, 2);
  }
}

TEST_P(FusedOperator, RmsNorm) {
  for (int i = 0; i < trials; ++i) {
    const int64_t width = up_to(max_norm_width);
    const double epsilon = i % 2 == 0 ? 1e-2 : 0.5;
    const auto plain = [&](const Tensors& x) {
      const at::Tensor runs = x[0].view({-1, width});
      return runs.div(runs.square().mean(1, true).add(epsilon).sqrt()).mul(x[1]).view_as(x[0]);
    };
    expect_same([&](const Tensors& x) { return fused::rms_norm(x[0], x[1], epsilon); }, plain,
                {drawn({up_to(9), width * up_to(3)}), drawn({width})}, 2);
  }
}

at::Tensor plain_attention(const Tensors& x, int64_t window) {
  const int64_t length = x[3].size(0);
  const int64_t size = x[3].size(1);
  const int64_t heads = x[0].size(1) / size;
  const auto by_head = [&](const at::Tensor& it) {
    const at::Tensor split = it.view({-1, length, it.size(1) / size, size}).transpose(1, 2);
    return split.repeat_interleave(heads / split.size(1), 1);
  };
  const auto rotated = [&](const at::Tensor& it) {
    const Tensors halves = it.chunk(2, -1);
    return it.mul(x[3]).add(at::cat({halves[1].neg(), halves[0]}, -1).mul(x[4]));
  };
  at::Tensor seen = at::ones({length, length}, at::kBool).tril();
  if (window > 0) seen = seen.triu(1 - window);
  const at::Tensor scores =
      rotated(by_head(x[0])).matmul(rotated(by_head(x[1])).transpose(2, 3)).div(std::sqrt(size));
  const at::Tensor shares = scores.masked_fill(seen.logical_not(), -INFINITY).softmax(-1);
  return shares.matmul(by_head(x[2])).transpose(1, 2).reshape(x[0].sizes());
}

TEST_P(FusedOperator, Attention) {
  for (int i = 0; i < trials; ++i) {
    const int64_t length = up_to(7);
    const int64_t tokens = up_to(3) * length;
    const int64_t size = 2 * up_to(4);
    const int64_t keys = up_to(3) * size;
    const int64_t window = up_to(5) - 1;
    const at::Tensor angles = drawn({length, size / 2}, at::kFloat).repeat({1, 2});
    expect_same([&](const Tensors& x) { return attention(x[0], x[1], x[2], x[3], x[4], window); },
                [&](const Tensors& x) { return plain_attention(x, window); },
                {drawn({tokens, keys * up_to(3)}), drawn({tokens, keys}), drawn({tokens, keys}),
                 angles.cos().to(GetParam()), angles.sin().to(GetParam())},
                3);
  }
}

TEST_P(FusedOperator, ProbeStepAndLoss) {
  const auto plain_step = [](const Tensors& x) {
    const auto numel = static_cast<double>(std::max<int64_t>(x[1].numel(), 1));
    const double golden_angle = 2 * std::numbers::pi * (2 - std::numbers::phi);
    const at::Tensor waves =
        x[0].unsqueeze(1).add(at::arange(x[1].numel(), at::kDouble), golden_angle).cos();
    return x[0]
        .add(waves.mul(x[1]).sum(1).div(std::sqrt(numel)))
        .add(x[1].square().sum().div(2 * numel));
  };
  for (int i = 0; i < trials; ++i) {
    const at::Tensor h = drawn({up_to(5)}, at::kFloat);
    expect_same([](const Tensors& x) { return probe_step(x[0], x[1]); }, plain_step,
                {h, drawn({up_to(i < 8 ? 2 : 700) - 1})}, 2);
    expect_same([](const Tensors& x) { return probe_loss(x[0], x[1]); },
                [](const Tensors& x) { return x[0].sub(x[1]).square().log1p().mean(); },
                {h, drawn(h.sizes(), at::kFloat)}, 1);
  }
}

// With which those operators read and write their tensors.
TEST_P(FusedOperator, TheKernelThatConvertsRoundsAsAtenDoes) {
  const at::Generator generator = at::detail::createCPUGenerator(0);
  const at::Tensor any_bits = at::randint(INT32_MIN, INT32_MAX, {1 << 18}, generator, at::kInt);
  // With each value of either 16-bit type, and those halfway between two of them.
  const at::Tensor coarse = at::arange(-(1 << 19), 1 << 19, at::kInt).mul(1 << 12);
  const at::Tensor wide = at::cat({any_bits, coarse}).view(at::kFloat);
  for (const auto& [from, to] : {std::pair(wide, GetParam()), {wide.to(GetParam()), at::kFloat}}) {
    const at::Tensor found = from.new_zeros(from.sizes(), at::TensorOptions(to));
    kernels::cpu().copy({{{elements_of(from), elements_of(found)}}});
    EXPECT_TRUE(found.allclose(from.to(to), 0, 0, /*equal_nan=*/true));
  }
}

INSTANTIATE_TEST_SUITE_P(Types, FusedOperator,
                         testing::Values(at::kFloat, at::kBFloat16, at::kHalf),
                         [](const auto& info) { return c10::toString(info.param); });

}  // namespace
}  // namespace shardsim::models::fused
