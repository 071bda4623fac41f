// Small scenarios that mix every kind of parameter, layer, setting and operation.
#include "scenarios/testing.h"
#include "support/random.h"

namespace shardsim::scenarios {
namespace {

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed), dp_(1 + static_cast<int>(random_.below(12))) {}

  ScenarioText scenario() {
    ScenarioText text{.dp = dp_, .ranks_per_node = 1 + static_cast<int>(random_.below(5))};
    if (random_.below(3) == 0) {
      text.layers.clear();
      text.model = language_model();
    } else {
      text.layers = "{name: base, params: {w: [3]}, frozen: " + pick({"true", "false"}) + "}";
      text.layers += ", " + layers("", 0, false);
    }
    text.program = program(text.layers.empty());
    text.config = config();
    quantization_ = "zero_quantized_weights: " + flag();
    quantization_ += ", zero_quantized_gradients: " + flag();
    text.more = concat("seed: ", random_.below(100));
    return text;
  }

  // Draws anew all that must not change a result.
  ScenarioText varied(ScenarioText text) {
    int64_t hpz = 1 + random_.below(dp_);
    while (dp_ % hpz != 0) --hpz;
    text.zero = concat(quantization_, ", zero_hpz_partition_size: ", hpz);
    for (const char* key :
         {"reduce_bucket_size", "prefetch_bucket_size", "param_persistence_threshold",
          "model_persistence_threshold", "max_live_parameters", "max_reuse_distance"}) {
      text.zero += concat(", ", key, ": ", pick({"0", "1", "7", "30", "1e9"}));
    }
    text.model += "recompute: " + pick({"true", "false"});
    text.model += ", sharded_init: " + pick({"true", "false"});
    return text;
  }

 private:
  std::string pick(const std::vector<std::string>& choices) {
    return choices[random_.below(std::ssize(choices))];
  }
  bool sometimes() { return random_.below(4) == 0; }
  std::string flag() { return random_.below(3) == 0 ? "true" : "false"; }

  std::string config() {
    std::string text = "gradient_accumulation_steps: " + pick({"1", "2", "3"});
    text += ", train_micro_batch_size_per_gpu: " + pick({"1", "3"});
    text += ", gradient_clipping: " + pick({"0", "0.01", "1"});
    text += ", optimizer: {type: " +
            pick({"AdamW, params: {", "Adam, params: {adam_w_mode: false, betas: [0.5, 0.9], ",
                  "SGD, params: {", "SGD, params: {momentum: 0.9, dampening: 0.3, ",
                  "SGD, params: {momentum: 0.5, nesterov: true, "});
    text += "lr: " + pick({"1e-4", "0.1"});
    text += ", weight_decay: " + pick({"0", "0.1"}) + "}}";
    text += pick(
        {"", "", ", bf16: {enabled: true}", ", fp16: {enabled: true, loss_scale: 100}",
         ", fp16: {enabled: true, initial_scale_power: 1, loss_scale_window: 2}",
         ", fp16: {enabled: true, initial_scale_power: 18, loss_scale_window: 1, hysteresis: 1}",
         ", fp16: {enabled: true, initial_scale_power: 17, consecutive_hysteresis: true}"});
    if (sometimes()) text += ", communication_data_type: " + pick({"fp32", "bf16", "fp16"});
    if (sometimes()) {
      text += ", data_types: {grad_accum_dtype: " + pick({"fp32", "bf16", "fp16"}) + "}";
    }
    if (sometimes()) {
      text += ", scheduler: {type: " + pick({"WarmupLR, params: {warmup_min_lr: 1e-5",
                                             "WarmupDecayLR, params: {total_num_steps: 4",
                                             "WarmupCosineLR, params: {total_num_steps: 5"});
      text += ", warmup_type: " + pick({"log", "linear"});
      text += ", warmup_num_steps: " + pick({"0", "3"}) + "}}";
    }
    return text;
  }

  std::string params(const std::string& path) {
    std::vector<std::string> list;
    for (int64_t i = random_.below(3); i > 0; --i) {
      const std::string shape = pick({"[]", "[0, 8]", "[1]", concat("[", dp_ + 1, "]"), "[5, 7]",
                                      "[2, 1, 3]", concat("[257, ", dp_, "]")});
      list.push_back(concat("p", i, ": ", sometimes() ? pick(names_) : shape));
      names_.push_back(concat(path, ".p", i));
    }
    return join(list);
  }

  std::string layers(const std::string& prefix, int depth, bool in_leaf) {
    std::vector<std::string> list;
    for (int64_t i = 1 + random_.below(3); i > 0; --i) {
      const std::string path = concat(prefix, "l", i);
      const std::string own = params(path);
      std::string layer = concat("{name: l", i, ", params: {", own, "}");
      const bool leaf = sometimes();
      if (leaf) layer += ", leaf: true";
      if (sometimes()) layer += ", frozen: true";
      // A tie takes the type of the parameter that it names.
      if (sometimes() && own.find('.') == std::string::npos) {
        layer += ", dtype: " + pick({"fp32", "bf16", "fp16"});
      }
      if (sometimes()) layer += ", repeat: 2";
      if (sometimes()) layer += ", reads: [" + pick(names_) + "]";
      if (in_leaf && !sometimes()) {
        layer += concat(", when: {ranks: [", random_.below(dp_), "]}");
      } else if (sometimes()) {
        layer += ", when: {" +
                 pick({"steps: [0]", "steps: [2, 4]", "micro_batches: [1]", "steps: []"}) + "}";
      }
      if (depth < 2 && (leaf || sometimes())) {
        layer += ", layers: [" + layers(path + ".", depth + 1, in_leaf || leaf) + "]";
      }
      list.push_back(layer + "}");
    }
    return join(list);
  }

  std::string language_model() {
    names_ = {"model.embed_tokens.weight", "lm_head.weight", "model.norm.weight",
              "model.layers.0.self_attn.q_proj.weight"};
    const std::string type = pick({"llama", "qwen2", "qwen3"});
    return concat("config: {model_type: ", type,
                  ", vocab_size: 11, hidden_size: 4, intermediate_size: 6, head_dim: 2, "
                  "num_hidden_layers: 1, "
                  "num_attention_heads: 2, initializer_range: 0.3, tie_word_embeddings: ",
                  flag(), "}, ");
  }

  std::string lora() {
    std::string keys = "r: " + pick({"1", "3"});
    keys += ", target_modules: " +
            pick({"null", "all-linear", "[embed_tokens, down_proj]", "[lm_head, k_proj]"});
    keys += ", modules_to_save: " +
            pick({"[]", "[]", "[lm_head]", "[embed_tokens]", "[norm, up_proj]"});
    keys += ", bias: " + pick({"none", "all", "lora_only"});
    keys += ", lora_dropout: " + pick({"0", "0.3"});
    for (const char* key : {"use_dora", "use_rslora", "init_lora_weights", "ensure_weight_tying"}) {
      keys += concat(", ", key, ": ", flag());
    }
    return "add_lora: {" + keys + "}";
  }

  std::string surgery_on_a_language_model() {
    if (has_adapters_ || random_.below(2) == 0) {
      // Without a base of its own, PEFT cannot express an adapter on a head that was untied.
      if (std::exchange(has_adapters_, !has_adapters_)) return "merge_lora: {}";
      const std::string adapters = lora();
      return (adapters.find("[lm_head, k_proj]") != std::string::npos ? "export: base, " : "") +
             adapters;
    }
    return pick({"rebuild_head: {}", "resize_embeddings: 3", "resize_embeddings: 17"});
  }

  std::string program(bool is_language_model) {
    std::vector<std::string> operations;
    std::optional<bool> saved_with_adapters;
    int dp = dp_;
    for (int i = 0; i < 8; ++i) {
      const int64_t choice = random_.below(is_language_model ? 12 : 8);
      if (choice >= 8) {
        operations.push_back(surgery_on_a_language_model());
      } else if (choice == 7 && saved_with_adapters) {
        has_adapters_ = *saved_with_adapters;
        if (random_.below(2) == 0) dp = 1 + static_cast<int>(random_.below(12));
        operations.push_back(concat("restart: {dp: ", dp, "}"));
      } else if (choice >= 6) {
        saved_with_adapters = has_adapters_;
        operations.emplace_back("save: a");
      } else if (choice == 5) {
        const std::string name = pick(names_);
        operations.push_back(
            concat("edit: {parameter: ", name, ", fill: 0.3, rank: ", random_.below(dp), "}"));
      } else if (choice == 4) {
        const std::string name = pick(names_);
        operations.push_back(concat(pick({"freeze", "unfreeze"}), ": [", name, "]"));
      } else {
        operations.push_back(
            pick({"train: 1", "train: 2", "train: 2", "evaluate: 2", "export: m"}));
      }
    }
    return join(operations) + ", train: 2";
  }

  Random random_;
  int dp_;
  std::vector<std::string> names_{"base.w"};
  std::string quantization_;
  bool has_adapters_ = false;
};

class GeneratedScenarios : public testing::TestWithParam<int> {};

// GoogleTest's --gtest_random_seed moves on to other cases.
TEST_P(GeneratedScenarios, PassWithOneDigestUnderAnyCachingScheduleAndRecomputation) {
  constexpr int cases = 40;
  const Random seeds = Random(GTEST_FLAG_GET(random_seed)).fork(GetParam());
  for (int i = 0; i < cases && !HasFailure(); ++i) {
    Generator generator(seeds.fork(i).next());
    const ScenarioText text = generator.scenario();
    const ScenarioText one = generator.varied(text);
    const ScenarioText other = generator.varied(text);
    EXPECT_EQ(expect_pass(one, 1).digest, expect_pass(other, 3).digest) << one.yaml() << "\n"
                                                                        << other.yaml();
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, GeneratedScenarios, testing::Range(0, 4));

}  // namespace
}  // namespace shardsim::scenarios
