#include <cmath>
#include <numbers>

#include "harness/reference/reference.h"

namespace shardsim::harness {

double reference_learning_rate(const EngineConfig& config, const Progress& progress) {
  using Kind = ScheduleConfig::Kind;
  const auto& [kind, warmup_steps, is_linear, initial, total_steps, last] = config.schedule;
  const double peak = config.optimizer.learning_rate;
  if (kind == Kind::constant) return peak;
  if (progress.applied_steps == 0) return kind == Kind::warmup_cosine ? 0 : initial;

  const auto applied = static_cast<double>(progress.applied_steps);
  const double warmup = std::max(2.0, static_cast<double>(warmup_steps));
  if (applied <= warmup) {
    return std::lerp(initial, peak,
                     is_linear ? (applied - 1) / warmup : std::log2(applied) / std::log2(warmup));
  }
  const auto total = static_cast<double>(total_steps);
  const double decay_steps = std::max(total - warmup, 1.0);
  switch (kind) {
    case Kind::warmup_decay:
      return std::lerp(last, peak, std::max(total - applied + 1, 0.0) / decay_steps);
    case Kind::warmup_cosine:
      return std::lerp(
          last, peak,
          std::pow(std::cos(std::numbers::pi / 2 * std::min((applied - warmup) / decay_steps, 1.0)),
                   2));
    default:
      return peak;
  }
}

Progress reference_progress(const Job& job, const Progress& before, bool skipped) {
  Progress after{before.steps + 1, before.applied_steps + (skipped ? 0 : 1), before.loss_scale};
  const LossScaleConfig& rule = job.config.precision.loss_scale;
  if (!rule.dynamic) return after;
  const auto [value, tolerance, clean_steps] = before.loss_scale;
  const int64_t counted = clean_steps + (job.conventions.grows_scale_early ? 1 : 0);
  if (skipped && tolerance == 1) {
    after.loss_scale = {std::max(rule.minimum, 0.5 * value), 1, 0};
  } else if (skipped) {
    after.loss_scale = {value, tolerance - 1, 0};
  } else if (counted >= rule.window && counted % rule.window == 0) {
    after.loss_scale = {value > LossScaleConfig::maximum / 2 ? value : 2 * value, rule.hysteresis,
                        clean_steps + 1};
  } else {
    after.loss_scale = {value, rule.consecutive_hysteresis ? rule.hysteresis : tolerance,
                        clean_steps + 1};
  }
  return after;
}

}  // namespace shardsim::harness
