// A configuration as DeepSpeed's JSON again.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "scenarios/deepspeed_config.h"

namespace shardsim::scenarios {

// What is modelled, with nothing left to "auto" or to a default.
nlohmann::ordered_json spelled_out(const TrainingConfig& training);

// What was written, with "auto" filled in, and with any setting that has been changed since it was
// read. One that was written for a scenario is also spelled out.
nlohmann::ordered_json to_deepspeed_json(const TrainingConfig& training);

// The keys with which a scenario has this configuration inline.
nlohmann::ordered_json scenario_keys(const TrainingConfig& training);

// Each difference, as in "fp16.initial_scale_power 16 to 8".
std::vector<std::string> changes_between(const nlohmann::ordered_json& written,
                                         const nlohmann::ordered_json& given);

}  // namespace shardsim::scenarios
