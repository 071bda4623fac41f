#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "scenarios/models/parameter_spec.h"
#include "scenarios/models/rope.h"
#include "support/formats/safetensors.h"
#include "support/formats/value.h"

namespace shardsim::models {

struct LoraConfig;

inline constexpr std::string_view embedding_path = "model.embed_tokens";
inline constexpr std::string_view head_path = "lm_head";
inline constexpr auto causal_lm_types =
    std::to_array<std::string_view>({"llama", "mistral", "qwen2", "qwen3"});

// A module that has parameters. They are positions in the model's list, and -1 where it has none.
struct LmModule {
  enum class Kind { linear, embedding, norm };

  struct Adapter {
    int a = -1;
    int b = -1;
    int bias = -1;
    int magnitude = -1;  // DoRA's.
    double scaling = 1;
    double dropout = 0;
  };

  std::string path;
  Kind kind = Kind::linear;
  // Those that it computes with: the copies, if LoRA saves the module.
  int weight = -1;
  int bias = -1;
  std::optional<Adapter> adapter;
  bool transposed = false;  // Its weight has a row for each input, as in GPT-2.
  // For a stack of experts' matrices: the modules that transformers 4 had in its place, by whose
  // paths PEFT still finds it.
  std::vector<std::string> fused_from;
};

// A decoder of the Llama family, as Hugging Face's config.json describes it.
struct CausalLmSpec {
  static constexpr int64_t max_width = int64_t{1} << 20;
  static constexpr int64_t max_layers = 10'000;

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

  std::vector<ParameterSpec> parameters;
  std::vector<LmModule> modules;  // From the embedding to the head, in Hugging Face's order.
  std::shared_ptr<const LoraConfig> lora;  // While there are adapters.

  // Where the values of the unchanged model are stored. Empty if they are seeded.
  std::vector<formats::StoredTensor> stored;
  std::filesystem::path source_folder;  // Where config.json was read; empty if it was inline.
  std::string config_json;              // As it was read, with the defaults that were assumed.

  bool tied() const { return !parameters.front().aliases.empty(); }
};

// `written_by_hand` adds a check for misspelt keys, which would otherwise be ignored.
CausalLmSpec parse_causal_lm(const formats::Value& config, DType dtype, bool written_by_hand);

// Only its sizes, modules and parameters, so it takes a model whose arithmetic is not built.
CausalLmSpec parse_causal_lm_shapes(const formats::Value& config, DType dtype);

// Returns the positions of the parameters that have a row for each token.
std::vector<int> set_vocabulary(CausalLmSpec& spec, int64_t vocabulary);
// Gives the head a weight of its own, unless it has one.
void untie_head(CausalLmSpec& spec);

}  // namespace shardsim::models
