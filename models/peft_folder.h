// PEFT's adapter folders: adapter_config.json and adapter_model.safetensors.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "formats/safetensors.h"
#include "models/causal_lm_spec.h"
#include "models/hugging_face.h"

namespace shardsim::models {

inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

// Of a model that has adapters.
FolderLayout adapter_layout(const CausalLmSpec& spec);

// The tensor for each of the model's parameters, by reading the header only. Only the base model's
// may be absent. A missing, misshapen or surplus tensor is an InputError.
std::vector<std::optional<formats::StoredTensor>> locate_adapter_weights(
    const std::filesystem::path& folder, const CausalLmSpec& spec);

}  // namespace shardsim::models
