#include <torch/nn/modules/batchnorm.h>

#include "harness/engine_tests/testing.h"

namespace shardsim {
namespace {

using testing::HasSubstr;

// A bf16 model with masters, quantized secondary shards and a persistent bias, after one step.
struct Trained {
  explicit Trained(const Platform& platform)
      : rank(platform.communicator.rank()),
        net(in_bf16(seeded<TwoLayers>(0))),
        engine(net,
               {.zero = {.hpz = 3, .persistent_parameter_numel = 3},
                .quantization = {.weights = true}},
               platform) {
    train();
  }

  static std::shared_ptr<TwoLayers> in_bf16(std::shared_ptr<TwoLayers> net) {
    net->to(at::kBFloat16);
    return net;
  }

  double train() {
    engine.forward_backward([&] { return net->loss(rank, 0); });
    return engine.step().loss;
  }

  at::Tensor in_a_pass(const at::Tensor& parameter) {
    at::Tensor seen;
    engine.evaluate([&] { seen = parameter.clone(); });
    return seen;
  }

  int rank;
  std::shared_ptr<TwoLayers> net;
  Engine engine;
};

TEST(Surgery, AnEditTakesOneRanksValuesAndKeepsTheOtherMasters) {
  expect_no_incident([](const Platform& platform) {
    Trained job(platform);
    const at::Tensor weight = job.net->body->weight;
    job.in_a_pass(weight);  // So that it has secondary shards.
    const at::Tensor expected = job.engine.master_weights(weight);
    ASSERT_FALSE(expected.equal(expected.to(at::kBFloat16).to(at::kFloat)));
    expected[1].fill_(-4);

    job.engine.edit({weight, weight}, [&] { weight[1].fill_(-job.rank); }, 4);
    EXPECT_TRUE(job.engine.master_weights(weight).equal(expected));
    EXPECT_TRUE(job.in_a_pass(weight)[1].eq(-4).all().item<bool>());
  });
}

TEST(Surgery, AScopeShowsExactValuesWhereAPassSeesQuantizedOnes) {
  expect_no_incident([](const Platform& platform) {
    Trained job(platform);
    const at::Tensor bias = job.net->body->bias;
    job.engine.edit({bias}, [&] { bias.fill_(1); });
    for (int round = 0; round < 2; ++round) {
      EXPECT_EQ(job.in_a_pass(bias)[0].item<float>(), 127.0F / 128);
      job.engine.with_gathered({bias}, [&] { EXPECT_EQ(bias[0].item<float>(), 1); });
    }
  });
}

TEST(Surgery, AScopeReleasesWhatItGathered) {
  sim::Cluster cluster({.topology = {.ranks = 3}});
  const sim::Outcome outcome = cluster.run([&](const Platform& platform) {
    Trained job(platform);
    const auto gathered_bytes = [&] {
      return cluster.memory_usage(job.rank)[MemoryKind::gathered];
    };
    job.engine.with_gathered({job.net->body->weight}, [&] { EXPECT_EQ(gathered_bytes(), 12 * 2); });
    EXPECT_EQ(gathered_bytes(), 0);
  });
  EXPECT_THAT(outcome.incidents, testing::IsEmpty());
}

TEST(Surgery, AResizedLayerTrainsOn) {
  expect_no_incident([](const Platform& platform) {
    Trained job(platform);
    const auto& head = job.net->head;
    const at::Tensor before = job.engine.master_weights(head->weight);
    const at::Tensor old_view = head->weight.t();

    job.engine.resize(head->weight, 5, torch::full({4, 3}, 0.5 + job.rank));
    job.engine.resize(head->bias, 5);
    EXPECT_TRUE(job.engine.master_weights(head->weight)
                    .equal(torch::cat({before, torch::full({4, 3}, 0.5)})));
    EXPECT_EQ(job.engine.master_weights(head->bias).count_nonzero().item<int>(), 1);
    EXPECT_THAT(message_of<c10::Error>([&] { old_view.sum(); }),
                HasSubstr("before it was resized"));

    for (const int64_t rows : {5, 0, 2}) {
      job.engine.resize(head->weight, rows);
      job.engine.resize(head->bias, rows,
                        torch::ones({std::max<int64_t>(rows - head->bias.size(0), 0)}));
      if (rows == 0) continue;
      const double first = job.train();
      for (int step = 0; step < 20; ++step) job.train();
      EXPECT_LT(job.train(), first);
    }
  });
}

TEST(Surgery, AReplacedModuleCanStillGiveItsValues) {
  expect_no_incident([](const Platform& platform) {
    Trained job(platform);
    const at::Tensor old = job.net->head->weight;
    const at::Tensor expected = job.engine.master_weights(old).to(at::kBFloat16).to(at::kFloat);
    job.net->head =
        job.net->replace_module("head", Trained::in_bf16(seeded<TwoLayers>(job.rank))->head);
    const at::Tensor fresh = job.net->head->weight;
    job.engine.edit({fresh, old}, [&] { fresh.copy_(old); });
    EXPECT_TRUE(job.engine.master_weights(fresh).equal(expected));
    job.train();
    EXPECT_THAT(message_of<c10::Error>([&] { old.sum(); }), HasSubstr("has no values"));
  });
}

TEST(Surgery, AWrongCallChangesNothing) {
  expect_no_incident([](const Platform& platform) {
    Trained job(platform);
    const at::Tensor weight = job.net->head->weight;
    const auto refusal = [](const auto& call) { return message_of<std::logic_error>(call); };
    EXPECT_THAT(refusal([&] { job.engine.resize(weight, -1); }), HasSubstr("cannot have -1 rows"));
    EXPECT_THAT(refusal([&] { job.engine.resize(weight, 3, torch::ones({3, 3})); }),
                HasSubstr("'head.weight' must be [2, 3]"));
    EXPECT_THAT(refusal([&] { job.engine.resize(weight.t(), 3); }), HasSubstr("not a parameter"));
    EXPECT_THAT(refusal([&] { job.engine.edit({torch::ones({1})}, [] {}); }),
                HasSubstr("not a parameter"));
    EXPECT_THAT(refusal([&] { job.engine.edit({weight}, [] {}, 6); }), HasSubstr("from 0 to 5"));
    EXPECT_THAT(refusal([&] { job.engine.save("a"); }), HasSubstr("local_storage"));
    job.net->register_module("wide", std::make_shared<torch::nn::Module>())
        ->register_parameter("w", torch::ones({1}, at::kDouble));
    EXPECT_THAT(refusal([&] { job.train(); }),
                HasSubstr("'wide.w' must be a dense fp32, bf16 or fp16"));
    job.net->unregister_module("wide");
    job.engine.forward_backward([&] { return job.net->loss(0, 0); });
    EXPECT_THAT(refusal([&] { job.engine.edit({weight}, [] {}); }), HasSubstr("inside a step"));
    EXPECT_FALSE(job.engine.step().skipped);
  });
}

TEST(Surgery, ANewModulesBuffersAgreeAndOldOnesAreLeftAlone) {
  expect_no_incident([](const Platform& platform) {
    Trained job(platform);
    const auto add = [&](const char* name) {
      const auto norm = job.net->register_module(
          name, torch::nn::BatchNorm1d(torch::nn::BatchNorm1dOptions(3).affine(false)));
      norm->running_mean.fill_(job.rank + 1);
      job.engine.synchronise();
      return norm->running_mean;
    };
    const at::Tensor first = add("first");
    EXPECT_EQ(first[0].item<float>(), 1);
    first.fill_(job.rank);
    EXPECT_EQ(add("second")[0].item<float>(), 1);
    EXPECT_EQ(first[0].item<float>(), job.rank);
  });
}

}  // namespace
}  // namespace shardsim
