#include "engine/schedules.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "support/text.h"

namespace shardsim::engine {

double learning_rate_at(const EngineConfig& config, int64_t applied_steps) {
  using Kind = ScheduleConfig::Kind;
  const ScheduleConfig& schedule = config.schedule;
  const double peak = config.optimizer.learning_rate;
  if (schedule.kind == Kind::constant) return peak;
  const auto between = [&](double floor, double share) { return floor + (peak - floor) * share; };

  // The schedule advances after an update, so the first one runs before its start.
  const auto t = static_cast<double>(applied_steps - 1);
  if (t < 0) return schedule.kind == Kind::warmup_cosine ? 0 : schedule.initial_rate;
  const auto warmup = static_cast<double>(std::max<int64_t>(schedule.warmup_steps, 2));
  if (t < warmup) {
    return between(schedule.initial_rate,
                   schedule.linear_warmup ? t / warmup : std::log(t + 1) / std::log(warmup));
  }
  if (schedule.kind == Kind::warmup) return peak;
  const auto total = static_cast<double>(schedule.total_steps);
  const double span = std::max(1.0, total - warmup);
  if (schedule.kind == Kind::warmup_decay) {
    return between(schedule.final_rate, std::max(0.0, (total - t) / span));
  }
  const double done = std::min(1.0, (t - warmup + 1) / span);
  return between(schedule.final_rate, (1 + std::cos(std::numbers::pi * done)) / 2);
}

LossScale initial_loss_scale(const LossScaleConfig& config) {
  return {.value = config.initial, .tolerance = config.hysteresis};
}

LossScale next_loss_scale(const LossScaleConfig& config, LossScale scale, bool overflowed) {
  if (!config.dynamic) return scale;
  if (!overflowed) {
    const bool grows = scale.clean_steps > 0 && scale.clean_steps % config.window == 0;
    if (grows || config.consecutive_hysteresis) scale.tolerance = config.hysteresis;
    if (grows && 2 * scale.value <= LossScaleConfig::maximum) scale.value *= 2;
    ++scale.clean_steps;
    return scale;
  }
  scale.clean_steps = 0;
  if (scale.tolerance > 1) {
    --scale.tolerance;
  } else if (scale.value > config.minimum) {
    scale.value = std::max(scale.value / 2, config.minimum);
  } else {
    throw std::runtime_error(concat("the gradients are not finite at a loss scale of ", scale.value,
                                    ", which cannot be lowered, so every step would be skipped; "
                                    "look for the cause in the model or the data, or use bf16"));
  }
  return scale;
}

}  // namespace shardsim::engine
