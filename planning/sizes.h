#pragma once

#include <nlohmann/json_fwd.hpp>

#include "scenarios/models/causal_lm_spec.h"

namespace shardsim::planning {

// All that differs between a language model and a smaller one of its kind.
struct Sizes {
  int64_t hidden = 1;
  int64_t head_dim = 2;
  int64_t key_value_heads = 1;
  int64_t queries_per_key = 1;
  int64_t intermediate = 1;
  int64_t vocabulary = 2;
  int64_t layers = 1;

  static Sizes of(const models::CausalLmSpec& model);
  bool operator==(const Sizes&) const = default;
};

// The config.json of a model with the same modules. It leaves out what no shape depends on.
nlohmann::ordered_json config_with(const models::CausalLmSpec& model, const Sizes& sizes);

// That model, in the same type, without adapters.
models::CausalLmSpec resized(const models::CausalLmSpec& model, const Sizes& sizes);

}  // namespace shardsim::planning
