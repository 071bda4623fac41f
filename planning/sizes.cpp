#include "planning/sizes.h"

#include <nlohmann/json.hpp>

#include "support/formats/document.h"

namespace shardsim::planning {

using Json = nlohmann::ordered_json;

Sizes Sizes::of(const models::CausalLmSpec& model) {
  return {model.hidden,
          model.head_dim,
          model.key_value_heads,
          model.heads / model.key_value_heads,
          model.intermediate,
          model.vocabulary,
          std::ssize(model.windows)};
}

Json config_with(const models::CausalLmSpec& model, const Sizes& sizes) {
  const Json whole = Json::parse(model.config_json);
  Json config{{"model_type", whole["model_type"]},
              {"vocab_size", sizes.vocabulary},
              {"hidden_size", sizes.hidden},
              {"intermediate_size", sizes.intermediate},
              {"num_hidden_layers", sizes.layers},
              {"num_attention_heads", sizes.key_value_heads * sizes.queries_per_key},
              {"num_key_value_heads", sizes.key_value_heads},
              {"head_dim", sizes.head_dim}};
  for (const char* key : {"tie_word_embeddings", "attention_bias", "mlp_bias"}) {
    if (whole.contains(key) && whole[key] == true) config[key] = true;
  }
  return config;
}

models::CausalLmSpec resized(const models::CausalLmSpec& model, const Sizes& sizes) {
  return models::parse_causal_lm(formats::parse_json(config_with(model, sizes).dump(), {}),
                                 model.parameters[0].dtype, /*written_by_hand=*/false);
}

}  // namespace shardsim::planning
