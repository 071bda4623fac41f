// The parts of a DeepSpeed configuration that set the precision and the learning rate's schedule.
#pragma once

#include "engine/config.h"
#include "scenarios/settings.h"

namespace shardsim::scenarios {

// From the whole configuration. Returns the model's type.
DType parse_precision(const formats::Value& config, Settings& settings, PrecisionConfig& precision);

// From `scheduler`, after the optimizer, whose rate it may replace.
void parse_schedule(const formats::Value& section, Settings& settings, EngineConfig& engine);

}  // namespace shardsim::scenarios
