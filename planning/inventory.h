// The parameters of a user's model at its full size, read without its weights.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "scenarios/models/causal_lm_spec.h"

namespace shardsim::planning {

struct Inventory {
  // Modules that are fetched together, as positions in the spec's list.
  struct Unit {
    std::vector<int> modules;
    bool is_read_in_backward = true;
  };

  // Unless the model is `native`, only its parameters, modules and adapters are filled in.
  models::CausalLmSpec spec;
  bool native = false;      // It is of a type that scenarios/models can run.
  std::vector<Unit> units;  // Of any other, in the order of a forward pass.
  std::string type;         // As config.json has it.
  std::optional<int64_t> hidden_size;
  int64_t labels = 2;                // If it is to classify.
  std::vector<std::string> experts;  // Parameters that a step may not use.
  std::vector<std::string> notes;

  const std::vector<models::ParameterSpec>& parameters() const { return spec.parameters; }
  int64_t numel() const;
};

// A name without its layer's or expert's number: "model.layers.*.mlp.up_proj.weight".
std::string role_of(const std::string& name);

// From a Hugging Face folder, a config.json, a safetensors file or an index of several. The
// parameters are fp32. Throws InputError.
Inventory read_inventory(const std::filesystem::path& path);

// From the shapes that an adapter_config.json, or its folder, gives. Throws InputError.
void add_adapters(Inventory& model, const std::filesystem::path& path);

}  // namespace shardsim::planning
