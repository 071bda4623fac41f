// PEFT's adapter folders: adapter_config.json and adapter_model.safetensors.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "scenarios/models/causal_lm_spec.h"
#include "scenarios/models/hugging_face.h"
#include "support/formats/safetensors.h"

namespace shardsim::models {

inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

// The plain model that an adapter folder will be loaded onto.
class AdapterBase {
 public:
  AdapterBase(CausalLmSpec spec, uint64_t seed);

  // Whether the base has this parameter already, with values that round to the same.
  bool holds(const ParameterSpec& parameter, std::span<const float> values) const;

  // The folder that turns the base into `live`. `differs` says, for each of its parameters, that
  // the base does not hold it. Throws InputError, about `folder`, if PEFT has no way to say that.
  FolderLayout layout(const CausalLmSpec& live, std::vector<bool> differs,
                      const std::filesystem::path& folder) const;

 private:
  CausalLmSpec spec_;
  Positions position_of_;
  Weights weights_;
};

// The tensor for each of the model's parameters, by reading the header only. Only the base model's
// may be absent. A missing, misshapen or surplus tensor is an InputError.
std::vector<std::optional<formats::StoredTensor>> locate_adapter_weights(
    const std::filesystem::path& folder, const CausalLmSpec& spec);

}  // namespace shardsim::models
