// Whole models on the fused operators, beside the same on LibTorch's.
#include <torch/csrc/autograd/autograd.h>

#include "engine/engine.h"
#include "scenarios/models/model.h"
#include "scenarios/models/probe_passes.h"
#include "sim/cluster.h"
#include "support/formats/document.h"
#include "support/testing.h"

namespace shardsim::models {
namespace {

std::string language_model(const std::string& keys) {
  return "{kind: causal_lm, config: {vocab_size: 11, hidden_size: 12, intermediate_size: 7, "
         "num_hidden_layers: 2, initializer_range: 0.3, " +
         keys + "}}";
}

class Fused : public testing::TestWithParam<std::string> {
 protected:
  static ModelSpec spec_in(DType dtype) {
    return parse_model(formats::parse_yaml(GetParam(), "model"), dtype);
  }

  static Model build(const ModelSpec& spec, bool stock_operators) {
    const Weights weights = initial_weights(spec, 1);
    Model model = build_model(spec, &weights);
    model.stock_operators = stock_operators;
    return model;
  }

  // The loss comes last.
  std::vector<at::Tensor> gradients(const ModelSpec& spec, bool stock_operators) const {
    const Model model = build(spec, stock_operators);
    const at::Tensor loss = loss_of(spec, model, batch);
    std::vector<at::Tensor> results = torch::autograd::grad({loss.mul(3)}, model.parameters);
    results.push_back(loss.detach());
    return results;
  }

  // The parameters that the engine gathers, in order.
  auto requests(const ModelSpec& spec, bool stock_operators, bool recompute) const {
    struct Listener final : Observer {
      void on_pin(std::span<const std::string_view> names) override {
        heard.emplace_back(names.begin(), names.end());
      }
      std::vector<std::vector<std::string>> heard;
    } listener;
    const sim::Outcome outcome = sim::Cluster({}).run([&](Platform platform) {
      platform.observer = &listener;
      const Model model = build(spec, stock_operators);
      Engine engine(model.module, {}, platform);
      engine.forward_backward([&] { return loss_of(spec, model, batch, recompute); });
    });
    EXPECT_THAT(outcome.incidents, testing::IsEmpty());
    return listener.heard;
  }

  const Batch batch{.rows = {{1, 5, 2, 9, 9, 0}, {3, 10}, {7, 4, 4, 8}}};
};

double distance(const at::Tensor& a, const at::Tensor& b) {
  return a.to(at::kDouble).sub(b.to(at::kDouble)).norm().item<double>();
}

TEST_P(Fused, GiveTheLossAndTheGradientsOfStockOperators) {
  for (const auto& [dtype, tolerance] :
       {std::pair(DType::f32, 1e-5), {DType::f16, 0x1p-11 * 32}, {DType::bf16, 0x1p-8 * 32}}) {
    const ModelSpec spec = spec_in(dtype);
    const std::vector<at::Tensor> found = gradients(spec, false);
    const std::vector<at::Tensor> expected = gradients(spec, true);
    bool any_differs = false;
    for (size_t i = 0; i < found.size(); ++i) {
      EXPECT_EQ(found[i].sizes(), expected[i].sizes());
      EXPECT_EQ(found[i].scalar_type(), expected[i].scalar_type());
      EXPECT_LE(distance(found[i], expected[i]),
                tolerance * distance(expected[i], expected[i].mul(0)))
          << "result " << i << " in " << name_of(dtype);
      any_differs = any_differs || !found[i].equal(expected[i]);
    }
    EXPECT_TRUE(any_differs || dtype != DType::f32) << "both sides ran the same operators";
  }
}

TEST_P(Fused, ReadParametersInTheOrderOfStockOperators) {
  ModelSpec spec = spec_in(DType::f32);
  for (ParameterSpec& next : parameters_of(spec)) {
    for (const bool recompute : {false, true}) {
      EXPECT_EQ(requests(spec, false, recompute), requests(spec, true, recompute))
          << "frozen up to " << next.name;
    }
    next.trainable = false;
  }
}

INSTANTIATE_TEST_SUITE_P(
    Models, Fused,
    testing::Values(
        "{kind: probe, layers: [{name: a, params: {w: [], v: [0], u: [3, 333]}, repeat: 2}, "
        "{name: b, params: {w: [5]}, reads: [a.u]}]}",
        language_model("model_type: llama, num_attention_heads: 2, tie_word_embeddings: true"),
        language_model("model_type: qwen2, num_attention_heads: 3, num_key_value_heads: 1"),
        language_model(
            "model_type: qwen3, num_attention_heads: 4, num_key_value_heads: 2, head_dim: 6"),
        language_model("model_type: mistral, num_attention_heads: 2, num_key_value_heads: 2, "
                       "sliding_window: 3")),
    [](const auto& info) { return std::to_string(info.index); });

TEST(ProbePasses, GiveTheBitsOfAutograd) {
  const auto* text =
      "{kind: probe, layers: [{name: a, params: {frozen: [3], w: [], empty: [0], long: [4100]}}, "
      "{name: b, params: {w: [5]}, reads: [a.long], repeat: 3, layers: [{name: c, params: {w: "
      "[2]}, "
      "when: {ranks: [1]}}]}]}";
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    ModelSpec spec = parse_model(formats::parse_yaml(text, "model"), dtype);
    parameters_of(spec)[0].trainable = false;
    const Weights weights = initial_weights(spec, 1);
    const ProbePasses passes(std::get<ProbeSpec>(spec), weights);
    for (const int rank : {0, 1}) {
      const Batch batch{.rows = {{1, 5}, {3}, {7, 4}}, .rank = rank};
      const Model model = build_model(spec, &weights);
      const at::Tensor loss = loss_of(spec, model, batch);
      loss.mul(3).backward();
      const ProbePasses::Result found = passes.compute(batch, 3);
      EXPECT_EQ(found.loss, loss.item<double>());
      EXPECT_EQ(passes.compute(batch, std::nullopt).loss, found.loss);
      for (size_t i = 0; i < model.parameters.size(); ++i) {
        std::optional<std::vector<float>> expected;
        if (model.parameters[i].grad().defined()) {
          const at::Tensor values = model.parameters[i].grad().to(at::kFloat);
          expected.emplace(values.data_ptr<float>(), values.data_ptr<float>() + values.numel());
        }
        EXPECT_EQ(found.gradients[i], expected) << "parameter " << i << " in " << name_of(dtype);
      }
    }
  }
}

}  // namespace
}  // namespace shardsim::models
