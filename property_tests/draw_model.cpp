#include "property_tests/draw.h"
#include "support/text.h"

namespace shardsim::fuzz {
namespace {

class ProbeDrawer {
 public:
  explicit ProbeDrawer(Draft& draft) : draft_(draft) {}

  Json layers(const std::string& prefix, int depth, bool in_leaf) {
    Json list = Json::array();
    const int64_t count = between(1, draft_.is_short || depth > 0 ? 2 : 3);
    for (int64_t i = 0; i < count; ++i) {
      list.push_back(layer(std::string(1, static_cast<char>('a' + i)), prefix, depth, in_leaf));
    }
    return list;
  }

 private:
  bool odd(int64_t one_of_so_many) const {
    return draft_.features.odd_layers && one_in(one_of_so_many);
  }

  // A leaf of DeepSpeed's has its parameters to itself.
  bool shares() const { return !draft_.for_deepspeed || !draft_.features.leaves; }

  Json layer_of_parameters(const std::string& name, const std::string& prefix) {
    Json layer{{"name", name}};
    bool ties = false;
    const int64_t count = between(draft_.parameters.empty() ? 1 : 0, draft_.is_short ? 1 : 2);
    for (int64_t i = 0; i < count; ++i) {
      const std::string key = i == 0 ? "w" : "v";
      const bool tied = shares() && !draft_.parameters.empty() && odd(6);
      layer["params"][key] = tied ? Json(one_of(draft_.parameters)) : shape();
      draft_.parameters.push_back(concat(prefix, name, ".", key));
      ties = ties || tied;
    }
    // A tie has the type of the parameter that it names.
    if (draft_.features.narrow_types && !draft_.for_deepspeed && !ties && one_in(5)) {
      layer["dtype"] = one_of({"fp32", "bf16", "fp16"});
    }
    return layer;
  }

  Json layer(const std::string& name, const std::string& prefix, int depth, bool in_leaf) {
    Json layer = layer_of_parameters(name, prefix);
    if (odd(6)) layer["frozen"] = true;
    if (odd(6)) layer["repeat"] = 2;
    if (!draft_.for_deepspeed && odd(4)) layer["extras"] = true;
    if (shares() && odd(5)) layer["reads"] = Json::array({one_of(draft_.parameters)});
    if (in_leaf && !one_in(4)) {
      layer["when"]["ranks"] = Json::array({between(0, draft_.dp - 1)});
    } else if (odd(4)) {
      const char* key = one_of({"steps", "steps", "micro_batches"});
      layer["when"][key] = Json::array({between(0, 1)});
    }
    const bool leaf = draft_.features.leaves && one_in(3);
    if (leaf) layer["leaf"] = true;
    if (depth < (draft_.is_short ? 1 : 2) && (leaf || odd(8))) {
      layer["layers"] = layers(concat(prefix, name, "."), depth + 1, in_leaf || leaf);
    }
    return layer;
  }

  Json shape() {
    const int64_t dp = draft_.dp;
    const int64_t secondary_edge = between(1, 2) * (dp / draft_.hpz) * between(1, draft_.hpz);
    // DeepSpeed's qwZ refuses a message whose length is not a multiple of 8.
    if (draft_.for_deepspeed && draft_.features.quantized_weights && !one_in(12)) {
      const int64_t aligned = 8 * between(1, 3) * dp;
      return Json::array(
          {draft_.sizes.emplace_back(aligned - (one_in(2) ? 0 : between(0, dp - 1)))});
    }
    int64_t numel = 0;
    switch (between(0, 9)) {
      case 0:
        draft_.sizes.push_back(1);
        return Json::array();
      case 1:
        return one_in(2) ? Json::array({0}) : Json::array({0, 8});
      case 2:
      case 3:
        numel = between(1, dp);
        break;
      case 4:
        numel = dp + between(-1, 1);
        break;
      case 5:
      case 6:
        numel = secondary_edge + between(-1, 1);
        break;
      // A shard that ends at, or just past, the end of a quantizer's block.
      case 7:
        numel = dp <= 6 ? dp * between(256, 257) - between(0, 1) : dp;
        break;
      default:
        numel = between(1, 3 * dp + 20);
    }
    draft_.sizes.push_back(numel);
    return numel % 2 == 0 && one_in(2) ? Json::array({2, numel / 2}) : Json::array({numel});
  }

  Draft& draft_;
};

Json language_model(Draft& draft) {
  Json config{{"model_type", one_of({"llama", "mistral", "qwen2", "qwen3"})}};
  const int64_t vocabulary = between(3, 12);
  config.update(Json{{"vocab_size", vocabulary},
                     {"hidden_size", 4},
                     {"intermediate_size", 3},
                     {"num_hidden_layers", 1},
                     {"num_attention_heads", 2},
                     {"head_dim", 2},
                     {"initializer_range", 0.3}});
  config["num_key_value_heads"] = between(1, 2);
  config["tie_word_embeddings"] = one_in(2);
  draft.parameters = {"model.embed_tokens.weight", "lm_head.weight", "model.norm.weight",
                      "model.layers.0.self_attn.q_proj.weight"};
  draft.sizes = {4, 12, 16, 4 * vocabulary};
  return {{"kind", "causal_lm"}, {"config", config}};
}

}  // namespace

Json draw_model(Draft& draft) {
  Json model = draft.is_language_model
                   ? language_model(draft)
                   : Json{{"kind", "probe"}, {"layers", ProbeDrawer(draft).layers("", 0, false)}};
  if (one_in(4)) model["recompute"] = true;
  if (one_in(4)) model["sharded_init"] = true;
  return model;
}

}  // namespace shardsim::fuzz
