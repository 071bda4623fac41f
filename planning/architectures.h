// The shapes of models that models/ cannot run. Each function throws InputError.
#pragma once

#include "planning/inventory.h"

namespace shardsim::planning {

Inventory gpt2_inventory(const formats::Value& config);
Inventory mixtral_inventory(const formats::Value& config);

// From the headers of a safetensors file, or of those in an index.
Inventory stored_inventory(const std::filesystem::path& file);

}  // namespace shardsim::planning
