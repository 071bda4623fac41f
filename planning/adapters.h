// A user's adapter_config.json, for the shapes that it gives. Its values are never read.
#pragma once

#include <filesystem>

#include "planning/inventory.h"

namespace shardsim::planning {

// From that file, or a folder that has one. Throws InputError.
void add_adapters(Inventory& model, const std::filesystem::path& path);

}  // namespace shardsim::planning
