#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <vector>

namespace shardsim::fuzz {

using Simplification = std::function<void(nlohmann::ordered_json&)>;

// Edits of this scenario that each make it smaller, the boldest first. No chain of them is endless.
// They know little of the format, so a result may not be valid.
std::vector<Simplification> simplifications(const nlohmann::ordered_json& scenario);

}  // namespace shardsim::fuzz
