// A configuration as DeepSpeed's JSON again, with nothing left to "auto" or to a default.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "scenarios/deepspeed_config.h"

namespace shardsim::scenarios {

// A scenario may have it inline. Under zero_optimization, it keeps the settings of DeepSpeed's that
// our engine has no use for.
nlohmann::ordered_json to_deepspeed_json(const TrainingConfig& training);

}  // namespace shardsim::scenarios
