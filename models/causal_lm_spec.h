#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/safetensors.h"
#include "formats/value.h"
#include "models/parameter_spec.h"
#include "models/rope.h"

namespace shardsim::models {

// A decoder of the Llama family, as Hugging Face's config.json describes it.
struct CausalLmSpec {
  enum class Activation { silu, relu, gelu, gelu_tanh };

  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_dim = 0;
  // For each layer, how many tokens a token sees, itself included; 0 is all that came before.
  std::vector<int64_t> windows;
  Activation activation = Activation::silu;
  double norm_epsilon = 1e-6;
  Rope rope;
  std::optional<int64_t> padding_token;  // Its embedding gets no gradient.
  double initializer_range = 0.02;

  // Which biases and norms exist, and whether the head is tied, is told by this list alone.
  std::vector<ParameterSpec> parameters;
  // Where each parameter's values are stored. Empty for a model with seeded values.
  std::vector<formats::StoredTensor> stored;
  std::filesystem::path source_folder;  // Where config.json was read; empty if it was inline.
  // The config.json of an export.
  std::string config_json;
};

// `written_by_hand` adds a check for misspelt keys, which would otherwise be ignored.
CausalLmSpec parse_causal_lm(const formats::Value& config, bool written_by_hand);

}  // namespace shardsim::models
