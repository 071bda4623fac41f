#include "scenarios/models/causal_lm_spec.h"

#include <array>
#include <nlohmann/json.hpp>

#include "scenarios/models/lora_spec.h"
#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::models {
namespace {

using formats::Value;
using Fill = ParameterSpec::Fill;

constexpr int64_t max_width = CausalLmSpec::max_width;
constexpr int64_t max_layers = CausalLmSpec::max_layers;

enum class Family { llama, mistral, qwen2, qwen3 };

Family family_of(const Value& config) {
  return static_cast<Family>(
      config.at("model_type").one_of({causal_lm_types.begin(), causal_lm_types.end()}));
}

bool flag(const Value& config, std::string_view key) {
  const Value* value = config.find(key);
  return value != nullptr && value->boolean();
}

int64_t integer_or(const Value& config, std::string_view key, int64_t min, int64_t fallback) {
  const Value* value = config.find(key);
  return value != nullptr ? value->integer(min, max_width) : fallback;
}

// For these keys, null means something other than leaving them out.
bool mentions(const Value& config, std::string_view key) {
  return std::ranges::count(config.entries(), key, &Value::key) > 0;
}

void parse_heads(const Value& config, Family family, CausalLmSpec& spec) {
  const Value& heads = config.at("num_attention_heads");
  spec.heads = heads.integer(1, max_width);
  // Hugging Face's defaults suit full-size models. Where one cannot work, each head has its own.
  const int64_t usual = family == Family::mistral ? 8 : 32;
  const bool has_default = family != Family::llama && !mentions(config, "num_key_value_heads") &&
                           spec.heads % usual == 0;
  spec.key_value_heads =
      integer_or(config, "num_key_value_heads", 1, has_default ? usual : spec.heads);
  if (spec.heads % spec.key_value_heads != 0) {
    config.at("num_key_value_heads")
        .fail_expecting(concat("a divisor of the ", spec.heads, " heads"));
  }
  spec.head_dim =
      integer_or(config, "head_dim", 1, family == Family::qwen3 ? 128 : spec.hidden / spec.heads);
  if (spec.head_dim == 0 || spec.head_dim % 2 != 0 || spec.heads * spec.head_dim > max_width) {
    const Value* stated = config.find("head_dim");
    (stated != nullptr ? *stated : heads)
        .fail(concat("a head's size must be even and above 0, and all heads together at most ",
                     max_width, " wide; found ", spec.heads, " of size ", spec.head_dim));
  }
}

std::vector<int64_t> parse_windows(const Value& config, Family family) {
  const int64_t layers = config.at("num_hidden_layers").integer(0, max_layers);
  std::vector<int64_t> windows(layers);
  const bool slides = family == Family::mistral || flag(config, "use_sliding_window");
  if (family == Family::llama || !slides) return windows;

  int64_t window = mentions(config, "sliding_window") ? 0 : 4096;
  if (const Value* stated = config.find("sliding_window")) window = stated->integer(1);
  const Value* types = family == Family::mistral ? nullptr : config.find("layer_types");
  if (types != nullptr && std::ssize(types->items()) != layers) {
    types->fail(concat("'layer_types' must list all ", layers, " layers"));
  }
  const int64_t first =
      family == Family::mistral ? 0 : integer_or(config, "max_window_layers", 0, 28);
  for (int64_t i = 0; i < layers; ++i) {
    const bool sliding =
        types != nullptr ? types->items()[i].one_of({"full_attention", "sliding_attention"}) == 1
                         : i >= first;
    if (sliding) windows[i] = window;
  }
  return windows;
}

void declare_modules(const Value& config, Family family, CausalLmSpec& spec) {
  const bool attention_bias =
      (family == Family::llama || family == Family::qwen3) && flag(config, "attention_bias");
  const bool input_bias = attention_bias || family == Family::qwen2;
  const bool mlp_bias = family == Family::llama && flag(config, "mlp_bias");

  std::vector<ParameterSpec>& list = spec.parameters;
  const auto linear = [&](const std::string& name, int64_t out, int64_t in, bool bias) {
    spec.modules.push_back({name});
    list.push_back({.name = name + ".weight", .shape = {out, in}});
    if (bias) list.push_back({.name = name + ".bias", .shape = {out}, .fill = Fill::zeros});
  };
  const auto norm = [&](const std::string& name, int64_t size) {
    spec.modules.push_back({name, LmModule::Kind::norm});
    list.push_back({.name = name + ".weight", .shape = {size}, .fill = Fill::ones});
  };
  const int64_t queries = spec.heads * spec.head_dim;
  const int64_t keys = spec.key_value_heads * spec.head_dim;
  linear(std::string(embedding_path), spec.vocabulary, spec.hidden, false);
  spec.modules[0].kind = LmModule::Kind::embedding;
  for (size_t i = 0; i < spec.windows.size(); ++i) {
    const std::string layer = concat("model.layers.", i, ".");
    linear(layer + "self_attn.q_proj", queries, spec.hidden, input_bias);
    linear(layer + "self_attn.k_proj", keys, spec.hidden, input_bias);
    linear(layer + "self_attn.v_proj", keys, spec.hidden, input_bias);
    linear(layer + "self_attn.o_proj", spec.hidden, queries, attention_bias);
    if (family == Family::qwen3) {
      norm(layer + "self_attn.q_norm", spec.head_dim);
      norm(layer + "self_attn.k_norm", spec.head_dim);
    }
    linear(layer + "mlp.gate_proj", spec.intermediate, spec.hidden, mlp_bias);
    linear(layer + "mlp.up_proj", spec.intermediate, spec.hidden, mlp_bias);
    linear(layer + "mlp.down_proj", spec.hidden, spec.intermediate, mlp_bias);
    norm(layer + "input_layernorm", spec.hidden);
    norm(layer + "post_attention_layernorm", spec.hidden);
  }
  norm("model.norm", spec.hidden);
  linear(std::string(head_path), spec.vocabulary, spec.hidden, false);
  if (flag(config, "tie_word_embeddings")) {
    list.front().aliases.push_back(list.back().name);
    list.pop_back();
  }
  link_modules(spec);
}

// Python writes NaN and Infinity bare. transformers has this form of them, which is valid JSON.
void tag_non_finite(nlohmann::ordered_json& json) {
  if (json == "NaN" || json == "Infinity" || json == "-Infinity") {
    json = {{"__float__", json}};
  } else if (json.is_structured() && !json.contains("__float__")) {
    for (nlohmann::ordered_json& child : json) tag_non_finite(child);
  }
}

std::string exported_config(const Value& config, Family family, const CausalLmSpec& spec) {
  constexpr std::array classes{"Llama", "Mistral", "Qwen2", "Qwen3"};
  nlohmann::ordered_json json = formats::to_json(config);
  tag_non_finite(json);
  json["architectures"] = {concat(classes[static_cast<size_t>(family)], "ForCausalLM")};
  json["num_key_value_heads"] = spec.key_value_heads;
  json["head_dim"] = spec.head_dim;
  json["dtype"] = "float32";
  if (json.contains("torch_dtype")) json["torch_dtype"] = "float32";
  return formats::format_json(json);
}

}  // namespace

CausalLmSpec parse_causal_lm_shapes(const Value& config, DType dtype) {
  const Family family = family_of(config);
  CausalLmSpec spec;
  spec.vocabulary = config.at("vocab_size").integer(1, max_width);
  spec.hidden = config.at("hidden_size").integer(1, max_width);
  spec.intermediate = config.at("intermediate_size").integer(1, max_width);
  parse_heads(config, family, spec);
  spec.windows = parse_windows(config, family);
  declare_modules(config, family, spec);
  for (ParameterSpec& parameter : spec.parameters) parameter.dtype = dtype;
  spec.config_json = exported_config(config, family, spec);
  return spec;
}

CausalLmSpec parse_causal_lm(const Value& config, DType dtype, bool written_by_hand) {
  if (written_by_hand) {
    config.refuse_typos_of({"model_type",          "vocab_size",
                            "hidden_size",         "intermediate_size",
                            "num_hidden_layers",   "num_attention_heads",
                            "num_key_value_heads", "head_dim",
                            "hidden_act",          "rms_norm_eps",
                            "rope_theta",          "rope_scaling",
                            "rope_parameters",     "attention_bias",
                            "attention_dropout",   "mlp_bias",
                            "tie_word_embeddings", "initializer_range",
                            "pad_token_id",        "sliding_window",
                            "use_sliding_window",  "max_window_layers",
                            "layer_types",         "max_position_embeddings"});
  }
  CausalLmSpec spec = parse_causal_lm_shapes(config, dtype);
  if (const Value* quantization = config.find("quantization_config")) {
    quantization->fail_unsupported();
  }
  if (const Value* dropout = config.find("attention_dropout")) {
    if (dropout->number(0, 1) != 0) dropout->fail_unsupported();
  }
  spec.rope = parse_rope(config, spec.head_dim);
  if (const Value* name = config.find("hidden_act")) {
    const size_t choice = name->one_of({"silu", "relu", "gelu", "gelu_pytorch_tanh", "gelu_new"});
    spec.activation = static_cast<CausalLmSpec::Activation>(std::min<size_t>(choice, 3));
  }
  if (const Value* epsilon = config.find("rms_norm_eps")) spec.norm_epsilon = epsilon->number(0);
  if (const Value* range = config.find("initializer_range")) {
    spec.initializer_range = range->number(0, 1000);
  }
  if (const Value* token = config.find("pad_token_id")) {
    const int64_t id = token->integer(-spec.vocabulary, spec.vocabulary - 1);
    spec.padding_token = (id + spec.vocabulary) % spec.vocabulary;
  }
  return spec;
}

std::vector<int> set_vocabulary(CausalLmSpec& spec, int64_t vocabulary) {
  spec.vocabulary = vocabulary;
  if (spec.padding_token >= vocabulary) spec.padding_token.reset();
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(spec.parameters); ++i) {
    ParameterSpec& parameter = spec.parameters[i];
    if (!is_within(parameter.name, embedding_path) && !is_within(parameter.name, head_path)) {
      continue;
    }
    parameter.shape[0] = vocabulary;
    positions.push_back(i);
  }
  return positions;
}

void untie_head(CausalLmSpec& spec) {
  if (!spec.tied()) return;
  ParameterSpec head = spec.parameters.front();
  head.name = std::exchange(head.aliases, {})[0];
  spec.parameters.front().aliases.clear();
  spec.parameters.push_back(std::move(head));
  link_modules(spec);
}

}  // namespace shardsim::models
