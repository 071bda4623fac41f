#include "scenarios/models/model.h"

#include "engine/engine.h"
#include "engine/storage_lock.h"
#include "sim/cluster.h"
#include "support/formats/document.h"
#include "support/testing.h"

namespace shardsim::models {
namespace {

ModelSpec llama() {
  return parse_model(
      formats::parse_yaml(
          "{kind: causal_lm, config: {model_type: llama, vocab_size: 20, hidden_size: 8, "
          "intermediate_size: 12, num_hidden_layers: 4, num_attention_heads: 2}}",
          "model"),
      DType::f32);
}

TEST(Model, ShardedInitialisationNeverHoldsMoreThanTheLargestParameter) {
  const ModelSpec spec = llama();
  const Weights weights = initial_weights(spec, 0);
  const sim::Outcome outcome =
      sim::Cluster({.topology = {.ranks = 3}}).run([&](const Platform& platform) {
        Model model = empty_model();
        Engine engine(model.module, {}, platform);
        int64_t most = 0;
        grow_model(model, spec, &weights, [&] {
          int64_t whole = 0;
          for (const at::Tensor& tensor : model.parameters) {
            if (!engine::is_locked(*tensor.storage().unsafeGetStorageImpl())) {
              whole += tensor.numel();
            }
          }
          most = std::max(most, whole);
          engine.synchronise();
        });
        EXPECT_EQ(most, 20 * 8);
      });
  EXPECT_THAT(outcome.incidents, testing::IsEmpty());
}

}  // namespace
}  // namespace shardsim::models
