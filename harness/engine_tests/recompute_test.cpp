#include "engine/recompute.h"

#include "harness/engine_tests/testing.h"

namespace shardsim {
namespace {

using testing::HasSubstr;
using Tensors = std::vector<at::Tensor>;
using Call = std::function<Tensors(const Tensors&, const Block&)>;

// In bf16, where any change in the order of a sum would show.
at::Tensor gradient_through(const Call& call) {
  at::manual_seed(0);
  const at::Tensor shared = torch::randn({4, 4}, at::kBFloat16).requires_grad_();
  const at::Tensor frozen = torch::randn({4}, at::kBFloat16);
  const at::Tensor captured = shared.sin();
  const Block inner = [=](const Tensors& in) {
    return Tensors{torch::dropout(in[0].mm(shared), 0.5, true).mm(shared.t()).tanh() * frozen};
  };
  const Block outer = [=](const Tensors& in) {
    const at::Tensor y = call(in, inner)[0].mm(captured) + in[0];
    return Tensors{y, in[0], torch::ones({1}, at::kBFloat16), y.mm(shared), y.cos()};
  };
  Tensors outputs{sample(0, 0).to(at::kBFloat16)};  // It needs no gradient.
  for (int i = 0; i < 3; ++i) outputs = call({outputs[0]}, outer);
  (outputs[0] * outputs[1] * outputs[2] + outputs[3].relu_()).mm(shared).sum().backward();
  return torch::cat({shared.grad().flatten().to(at::kFloat), torch::rand({1})});
}

TEST(Recompute, GivesThePlainGradientsBitForBitAndLeavesTheGeneratorAlone) {
  const at::Tensor plain =
      gradient_through([](const Tensors& inputs, const Block& block) { return block(inputs); });
  EXPECT_TRUE(gradient_through(recompute).equal(plain));
}

TEST(Recompute, FreesTheActivationsAndRunsTheBlockOnceMore) {
  const at::Tensor x = torch::ones({3}).requires_grad_();
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> activations;
  const at::Tensor y = recompute({x}, [&](const Tensors& in) {
    const at::Tensor saved = in[0].exp();
    activations.push_back(saved.storage().getWeakStorageImpl());
    return Tensors{saved.sin()};
  })[0];
  EXPECT_TRUE(activations.at(0).expired());
  y.sum().backward();
  EXPECT_EQ(activations.size(), 2);
}

TEST(Recompute, RefusesWhatWouldGiveWrongGradients) {
  const at::Tensor x = torch::ones({3}).requires_grad_();
  const auto error_of = [](const at::Tensor& y) {
    return message_of<std::logic_error>([&] { y.sum().backward(); });
  };
  const at::Tensor input = x * 2;
  const at::Tensor y =
      recompute({input}, [](const Tensors& in) { return Tensors{in[0].sin()}; })[0];
  input.add_(1);
  EXPECT_THAT(error_of(y), HasSubstr("changed in place"));

  int calls = 0;
  EXPECT_THAT(error_of(recompute({x},
                                 [&](const Tensors& in) {
                                   return Tensors{calls++ == 0 ? in[0].sin() : in[0] * in[0]};
                                 })[0]),
              HasSubstr("something else the second time"));
}

}  // namespace
}  // namespace shardsim
