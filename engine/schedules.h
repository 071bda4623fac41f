// The two settings that change from step to step, by DeepSpeed's rules.
#pragma once

#include "engine/config.h"
#include "engine/platform/observer.h"

namespace shardsim::engine {

// Of the update that follows `applied_steps` earlier ones.
double learning_rate_at(const EngineConfig& config, int64_t applied_steps);

LossScale initial_loss_scale(const LossScaleConfig& config);

// After a step that used `scale`. Throws std::runtime_error for an overflow at the minimum.
LossScale next_loss_scale(const LossScaleConfig& config, LossScale scale, bool overflowed);

}  // namespace shardsim::engine
