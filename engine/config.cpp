#include "engine/config.h"

#include <algorithm>
#include <stdexcept>

#include "support/text.h"

namespace shardsim {

void EngineConfig::validate(int ranks) const {
  const auto require = [](bool holds, const char* name, auto value, const std::string& expected) {
    if (!holds) throw std::invalid_argument(concat(name, " must ", expected, ", found ", value));
  };
  const auto not_negative = [&](const char* name, auto value) {
    require(value >= 0, name, value, "be at least 0");
  };
  const auto fraction = [&](const char* name, double value) {
    require(value >= 0 && value < 1, name, value, "be at least 0 and below 1");
  };
  require(zero.hpz >= 1 && ranks % zero.hpz == 0, "hpz", zero.hpz,
          concat("divide the number of ranks, ", ranks));
  require(accumulation_steps >= 1, "accumulation_steps", accumulation_steps, "be at least 1");
  not_negative("reduce_bucket_numel", zero.reduce_bucket_numel);
  not_negative("prefetch_numel", zero.prefetch_numel);
  not_negative("persistent_parameter_numel", zero.persistent_parameter_numel);
  not_negative("persistent_total_numel", zero.persistent_total_numel);
  not_negative("max_live_numel", zero.max_live_numel);
  not_negative("max_reuse_distance_numel", zero.max_reuse_distance_numel);
  not_negative("max_gradient_norm", max_gradient_norm);
  not_negative("learning_rate", optimizer.learning_rate);
  not_negative("weight_decay", optimizer.weight_decay);
  not_negative("epsilon", optimizer.epsilon);
  not_negative("momentum", optimizer.momentum);
  fraction("beta1", optimizer.beta1);
  fraction("beta2", optimizer.beta2);
  require(optimizer.dampening >= 0 && optimizer.dampening <= 1, "dampening", optimizer.dampening,
          "be from 0 to 1");
  for (const auto& dtype : {precision.communication, precision.accumulation}) {
    const DType type = dtype.value_or(DType::f32);
    require(std::ranges::count(training_dtypes, type) > 0, "a gradient's type", name_of(type),
            "be fp32, bf16 or fp16");
  }
  const LossScaleConfig& scale = precision.loss_scale;
  for (const double value : {scale.initial, scale.minimum}) {
    require(value >= 1 / LossScaleConfig::maximum && value <= LossScaleConfig::maximum,
            "a loss scale", value, "be from 2^-100 to 2^100");
  }
  require(scale.window >= 1, "the loss scale's window", scale.window, "be at least 1");
  require(scale.hysteresis >= 1, "hysteresis", scale.hysteresis, "be at least 1");
  require(timeout_seconds > 0, "timeout_seconds", timeout_seconds, "be above 0");
  require(limits.broadcast_bytes > 0, "broadcast_bytes", limits.broadcast_bytes, "be above 0");
  require(limits.chunk_bytes > 0 && limits.chunk_bytes % 4 == 0, "chunk_bytes", limits.chunk_bytes,
          "be a positive multiple of 4");
  not_negative("warmup_steps", schedule.warmup_steps);
  not_negative("total_steps", schedule.total_steps);
  not_negative("initial_rate", schedule.initial_rate);
  not_negative("final_rate", schedule.final_rate);
  if (optimizer.nesterov) {
    require(optimizer.momentum > 0, "momentum", optimizer.momentum, "be above 0 for nesterov");
    require(optimizer.dampening == 0, "dampening", optimizer.dampening, "be 0 for nesterov");
  }
}

}  // namespace shardsim
