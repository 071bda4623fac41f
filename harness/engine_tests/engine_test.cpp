// The public API, on models that the scenario format cannot describe.
#include "engine/engine.h"

#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>
#include <torch/nn/modules/rnn.h>

#include <cmath>

#include "engine/leaf.h"
#include "harness/engine_tests/testing.h"

namespace shardsim {
namespace {

namespace nn = torch::nn;
using testing::HasSubstr;

constexpr int ranks = 6;
constexpr double learning_rate = 0.1;

// Nothing persists and nothing is kept, so every touch has to gather.
EngineConfig sparing_sgd() {
  return {.zero = {.hpz = 3,
                   .reduce_bucket_numel = 20,
                   .prefetch_numel = 20,
                   .persistent_parameter_numel = 0,
                   .max_reuse_distance_numel = 0},
          .optimizer = {.kind = OptimizerKind::sgd,
                        .learning_rate = learning_rate,
                        .weight_decay = 0.1},
          .max_gradient_norm = 0};
}

template <typename Net>
void plain_step(Net& net, int step) {
  net.zero_grad();
  for (int rank = 0; rank < ranks; ++rank) net.loss(rank, step).div(ranks).backward();
  const torch::NoGradGuard no_grad;
  for (at::Tensor& parameter : net.parameters()) {
    if (parameter.grad().defined()) {
      parameter -= learning_rate * (0.1 * parameter + parameter.grad());
    }
  }
}

// `between` may change the model before each step.
template <typename Net>
void expect_plain_training(void (*between)(Net&, int step) = [](Net&, int) {}) {
  const auto plain = seeded<Net>(0);
  for (int step = 0; step < 4; ++step) {
    between(*plain, step);
    plain_step(*plain, step);
  }
  expect_no_incident([&](const Platform& platform) {
    const int rank = platform.communicator.rank();
    const auto net = seeded<Net>(rank);
    Engine engine(net, sparing_sgd(), platform);
    for (int step = 0; step < 4; ++step) {
      between(*net, step);
      engine.forward_backward([&] { return net->loss(rank, step); });
      engine.step();
    }
    engine.with_gathered(net->parameters(), [&] {
      for (const auto& item : net->named_parameters()) {
        EXPECT_TRUE(item.value().allclose(plain->named_parameters()[item.key()], 1e-5, 1e-6))
            << item.key();
      }
    });
  });
}

// Between them, these pass parameters as views, lists and optional arguments.
struct StockNet : nn::Module {
  nn::Embedding embedding =
      register_module("embedding", nn::Embedding(nn::EmbeddingOptions(7, 4).sparse(true)));
  nn::Conv1d conv = register_module("conv", nn::Conv1d(2, 2, 1));
  nn::GRU gru = register_module("gru", nn::GRU(4, 4));
  nn::LayerNorm norm = register_module("norm", nn::LayerNorm(std::vector<int64_t>{4}));
  at::Tensor transposed = register_parameter("transposed", torch::randn({3, 4}).t());
  at::Tensor table = register_buffer("table", torch::randn({1}).expand({4}));

  at::Tensor loss(int rank, int step) {
    const at::Tensor x = conv(sample(rank, step) + table + embedding(torch::tensor({rank, step})));
    return norm(std::get<0>(gru(x.unsqueeze(1)))).matmul(transposed).tanh().square().mean();
  }
};

TEST(Engine, TrainsStockLayersAsPlainPyTorchDoes) {
  expect_plain_training<StockNet>();
}

TEST(Engine, FollowsChangesToTheModuleTreeBetweenSteps) {
  expect_plain_training<TwoLayers>([](TwoLayers& net, int step) {
    net.body->weight.set_requires_grad(step != 1);
    if (step != 2) return;
    net.head = net.replace_module("head", nn::Linear(3, 2));
    for (at::Tensor& parameter : net.head->parameters()) parameter.detach().fill_(0.25);
  });
}

// Ranks choose different experts. One returns a constant, and one is never chosen.
struct Experts : TwoLayers {
  nn::Linear first = register_module("first", nn::Linear(3, 3));
  nn::Linear second = register_module("second", nn::Linear(3, 3));
  nn::Linear idle = register_module("idle", nn::Linear(3, 3));

  at::Tensor loss(int rank, int step) override {
    const at::Tensor x = body(sample(rank, step));
    const auto route = [&]() -> std::vector<at::Tensor> {
      const int choice = (rank + step) % 3;
      if (choice == 2) return {torch::ones({2, 3})};
      return {choice == 0 ? first(x) * head->bias : second(first(x))};
    };
    const std::vector all{first->weight, first->bias,  second->weight,
                          second->bias,  idle->weight, idle->bias};
    return head(run_leaf(all, {x, head->bias}, route)[0].tanh_()).square().mean();
  }
};

TEST(Engine, ALeafMayDifferByRank) {
  expect_plain_training<Experts>();
}

using Misuse = std::function<void(Engine&, TwoLayers&)>;

std::string error_from(const Misuse& misuse, const EngineConfig& config = sparing_sgd()) {
  const auto incidents = on_ranks([&](const Platform& platform) {
    const auto net = seeded<TwoLayers>(0);
    Engine engine(net, config, platform);
    engine.forward_backward([&] { return net->loss(0, 0); });
    misuse(engine, *net);
  });
  return incidents.size() == 1 && incidents[0].ranks.size() == ranks
             ? incidents[0].message
             : "(not one error on all ranks)";
}

TEST(Engine, AReadOutsideAScopeNamesTheParameterAndTheRemedy) {
  const auto expected = AllOf(HasSubstr("'head.weight' is sharded"), HasSubstr("with_gathered"));
  const Misuse through_a_view = [](Engine&, TwoLayers& net) {
    EXPECT_EQ(net.head->weight.sizes(), (at::IntArrayRef{1, 3}));
    net.head->weight.t().sum();
  };
  EXPECT_THAT(error_from(through_a_view), expected);
  EXPECT_THAT(error_from(through_a_view, {}), expected) << "also while it is persistent";
  EXPECT_THAT(error_from([](Engine&, TwoLayers& net) { net.head->weight.data_ptr(); }), expected);
  EXPECT_THAT(error_from([](Engine& engine, TwoLayers& net) {
                engine.with_gathered({net.head->bias}, [&] { net.head->weight.sum(); });
              }),
              expected);
}

TEST(Engine, AWriteIsRefusedRatherThanLost) {
  EXPECT_THAT(error_from([](Engine& engine, TwoLayers& net) {
                engine.evaluate([&] { net.body->weight[0].zero_(); });
              }),
              HasSubstr("'body.weight' is sharded, so a write"));
  EXPECT_THAT(error_from([](Engine& engine, TwoLayers& net) {
                engine.with_gathered(net.parameters(), [&] { net.body->bias.fill_(1); });
              }),
              HasSubstr("'body.bias' is sharded, so a write"));
}

TEST(Engine, OnlyAViewMayChangeItsShape) {
  EXPECT_THAT(error_from([](Engine& engine, TwoLayers& net) {
                engine.evaluate([&] {
                  net.head->weight.t().t_();
                  net.body->weight.t_();
                });
              }),
              HasSubstr("'body.weight' is sharded, so its shape is fixed"));
}

TEST(Engine, RefusesCallsOutOfOrder) {
  const Misuse freezes = [](Engine& engine, TwoLayers& net) {
    net.head->bias.set_requires_grad(false);
    engine.forward_backward([&] { return net.loss(0, 0); });
  };
  EXPECT_THAT(error_from(freezes, {.accumulation_steps = 2}), HasSubstr("do that between steps"));
  EXPECT_THAT(error_from([](Engine& engine, TwoLayers& net) {
                engine.forward_backward([&] { return net.loss(0, 0); });
              }),
              HasSubstr("call Engine::step first"));
  EXPECT_THAT(
      error_from([](Engine& engine, TwoLayers&) { engine.step(); }, {.accumulation_steps = 2}),
      HasSubstr("a step takes 2 calls"));
  EXPECT_THAT(
      error_from([](Engine& engine, TwoLayers&) { engine.evaluate([&] { engine.step(); }); }),
      HasSubstr("cannot be called from a function given to an engine"));
  EXPECT_THAT(error_from([](Engine&, TwoLayers&) {}, {.zero = {.hpz = 4}}),
              HasSubstr("hpz must divide the number of ranks, 6, found 4"));
}

TEST(Engine, RefusesParametersThatItWouldUntie) {
  const auto incidents = on_ranks([](const Platform& platform) {
    const auto net = seeded<TwoLayers>(0);
    net->head->weight.set_data(net->body->bias.view({1, 3}));
    const Engine engine(net, {}, platform);
  });
  EXPECT_THAT(incidents.at(0).message, HasSubstr("'body.bias' and 'head.weight' share memory"));
}

TEST(Engine, EveryRankSkipsAStepWhoseGradientIsNotFiniteOnOne) {
  expect_no_incident([](const Platform& platform) {
    const auto net = seeded<TwoLayers>(0);
    Engine engine(net, {}, platform);
    const auto train = [&](double factor) {
      engine.forward_backward([&] { return net->loss(0, 0) * factor; });
      return engine.step();
    };
    const double loss = seeded<TwoLayers>(0)->loss(0, 0).item<double>();
    EXPECT_TRUE(train(platform.communicator.rank() == 4 ? std::nan("") : 1).skipped);
    EXPECT_DOUBLE_EQ(train(1).loss, loss);
    EXPECT_LT(train(1).loss, loss);
  });
}

TEST(Engine, AScopeAdoptsANewParameter) {
  expect_no_incident([](const Platform& platform) {
    const auto net = seeded<TwoLayers>(0);
    Engine engine(net, {}, platform);
    const at::Tensor added =
        net->register_parameter("added", torch::full({}, 1.0 + platform.communicator.rank()));
    engine.with_gathered({added}, [&] { EXPECT_EQ(added.item<float>(), 1); });
  });
}

TEST(Engine, LeavesNoDanglingStorageBehind) {
  expect_no_incident([](const Platform& platform) {
    const auto net = seeded<TwoLayers>(0);
    Engine(net, {}, platform).evaluate([&] { net->loss(0, 0); });
    EXPECT_THAT(message_of<c10::Error>([&] { net->body->bias.sum(); }),
                HasSubstr("'body.bias' has no values"));
  });
}

}  // namespace
}  // namespace shardsim
