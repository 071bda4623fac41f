// All that can be known of a model without LibTorch.
#pragma once

#include <variant>
#include <vector>

#include "scenarios/models/causal_lm_spec.h"
#include "scenarios/models/hugging_face.h"
#include "scenarios/models/probe_spec.h"

namespace shardsim::models {

using ModelSpec = std::variant<ProbeSpec, CausalLmSpec>;

// From a scenario's `model`. Parameters have `dtype`, unless a probe's layer states another.
ModelSpec parse_model(const formats::Value& model, DType dtype);

// Reads the configuration, and locates the weights.
CausalLmSpec open_model_folder(const std::filesystem::path& folder, DType dtype);

const std::vector<ParameterSpec>& parameters_of(const ModelSpec& spec);
std::vector<ParameterSpec>& parameters_of(ModelSpec& spec);
bool has_adapters(const ModelSpec& spec);
// Token ids are below this.
int64_t vocabulary_of(const ModelSpec& spec);
// Of a Hugging Face folder, for a model without adapters.
FolderLayout model_layout(const ModelSpec& spec);

// About what one row of that many tokens keeps for the backward pass.
double activation_bytes(const ModelSpec& spec, int64_t tokens);

// The stored values, or else ones that depend only on the seed and the parameter's name. Rounded
// to each parameter's type.
Weights initial_weights(const ModelSpec& spec, uint64_t seed);

}  // namespace shardsim::models
