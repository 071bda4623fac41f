#include "scenarios/deepspeed_writer.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "support/text.h"

namespace shardsim::scenarios {
namespace {

using Json = nlohmann::ordered_json;

Json zero_section(const TrainingConfig& training) {
  const ZeroConfig& config = training.engine.zero;
  const Json written = Json::parse(training.zero_json);
  Json zero{{"stage", 3}};
  for (const auto& [key, value] : written.items()) {
    if (value != "auto" && !value.is_null()) zero[key] = value;
  }
  for (const auto& [key, numel] :
       {std::pair("prefetch_bucket_size", config.prefetch_numel),
        {"param_persistence_threshold", config.persistent_parameter_numel},
        {"model_persistence_threshold", config.persistent_total_numel},
        {"max_live_parameters", config.max_live_numel},
        {"max_reuse_distance", config.max_reuse_distance_numel}}) {
    zero.erase(key);
    zero[concat("stage3_", key)] = numel;
  }
  zero.update(Json{{"stage", 3},
                   {"zero_hpz_partition_size", config.hpz},
                   {"reduce_bucket_size", config.reduce_bucket_numel},
                   {"zero_quantized_weights", training.engine.quantization.weights}});
  return zero;
}

Json optimizer_section(const OptimizerConfig& config) {
  Json params{{"lr", config.learning_rate}, {"weight_decay", config.weight_decay}};
  if (config.kind == OptimizerKind::sgd) {
    params.update(Json{{"momentum", config.momentum},
                       {"dampening", config.dampening},
                       {"nesterov", config.nesterov}});
  } else {
    params.update(Json{{"betas", {config.beta1, config.beta2}}, {"eps", config.epsilon}});
  }
  if (config.kind == OptimizerKind::adam) params["adam_w_mode"] = false;
  return {{"type", std::array{"AdamW", "Adam", "SGD"}.at(static_cast<size_t>(config.kind))},
          {"params", params}};
}

Json fp16_section(const LossScaleConfig& scale) {
  if (!scale.dynamic) return {{"enabled", true}, {"loss_scale", scale.initial}};
  return {{"enabled", true},
          {"loss_scale", 0},
          {"initial_scale_power", std::ilogb(scale.initial)},
          {"loss_scale_window", scale.window},
          {"hysteresis", scale.hysteresis},
          {"consecutive_hysteresis", scale.consecutive_hysteresis},
          {"min_loss_scale", scale.minimum}};
}

Json scheduler_section(const ScheduleConfig& schedule, double peak) {
  using Kind = ScheduleConfig::Kind;
  Json params{{"warmup_num_steps", schedule.warmup_steps},
              {"warmup_type", schedule.linear_warmup ? "linear" : "log"}};
  if (schedule.kind != Kind::warmup) params["total_num_steps"] = schedule.total_steps;
  if (schedule.kind == Kind::warmup_cosine) {
    const auto ratio = [&](double rate) { return peak == 0 ? 0 : rate / peak; };
    params.update(Json{{"warmup_min_ratio", ratio(schedule.initial_rate)},
                       {"cos_min_ratio", ratio(schedule.final_rate)}});
    return {{"type", "WarmupCosineLR"}, {"params", params}};
  }
  params.update(Json{{"warmup_min_lr", schedule.initial_rate}, {"warmup_max_lr", peak}});
  return {{"type", schedule.kind == Kind::warmup ? "WarmupLR" : "WarmupDecayLR"},
          {"params", params}};
}

}  // namespace

Json to_deepspeed_json(const TrainingConfig& training) {
  const EngineConfig& engine = training.engine;
  Json config{{"train_micro_batch_size_per_gpu", training.micro_batch_size},
              {"gradient_accumulation_steps", engine.accumulation_steps},
              {"gradient_clipping", engine.max_gradient_norm},
              {"optimizer", optimizer_section(engine.optimizer)}};
  if (engine.schedule.kind != ScheduleConfig::Kind::constant) {
    config["scheduler"] = scheduler_section(engine.schedule, engine.optimizer.learning_rate);
  }
  const PrecisionConfig& precision = engine.precision;
  if (training.dtype == DType::bf16) config["bf16"]["enabled"] = true;
  if (training.dtype == DType::f16) config["fp16"] = fp16_section(precision.loss_scale);
  if (precision.communication)
    config["communication_data_type"] = name_of(*precision.communication);
  if (precision.accumulation)
    config["data_types"]["grad_accum_dtype"] = name_of(*precision.accumulation);
  config["zero_optimization"] = zero_section(training);
  return config;
}

}  // namespace shardsim::scenarios
