#include "scenarios/settings.h"

#include <algorithm>
#include <cmath>

#include "support/formats/dtype_name.h"

namespace shardsim::scenarios {
namespace {

using formats::Value;

constexpr LossScaleConfig default_fp16_scale{.initial = 0x1p16, .dynamic = true};

void require_off(const Value& section, std::string_view key, Settings& settings) {
  if (settings.enabled(section, key)) settings.cannot_model(section.at(key));
}

double parse_scale(const Value& value) {
  return value.number(1 / LossScaleConfig::maximum, LossScaleConfig::maximum);
}

LossScaleConfig parse_loss_scale(const Value& fp16, Settings& settings) {
  if (const Value* fixed = settings.find(fp16, "loss_scale");
      fixed != nullptr && fixed->number(0) != 0) {
    return {.initial = parse_scale(*fixed)};
  }
  LossScaleConfig scale = default_fp16_scale;
  scale.consecutive_hysteresis = settings.enabled(fp16, "consecutive_hysteresis");
  if (const Value* power = settings.find(fp16, "initial_scale_power")) {
    scale.initial = std::exp2(power->integer(0, std::ilogb(LossScaleConfig::maximum)));
  }
  if (const Value* window = settings.find(fp16, "loss_scale_window")) {
    scale.window = window->integer(1);
  }
  if (const Value* hysteresis = settings.find(fp16, "hysteresis")) {
    scale.hysteresis = hysteresis->integer(1);
  }
  if (const Value* minimum = settings.find(fp16, "min_loss_scale")) {
    scale.minimum = minimum->number(0) == 0 ? 1 / LossScaleConfig::maximum : parse_scale(*minimum);
  }
  return scale;
}

// For a type that the configuration has no section for.
bool trainer_wants(std::string_view type, Settings& settings) {
  const Value* argument = settings.trainer_argument(type);
  return argument != nullptr && argument->boolean();
}

bool wants_bf16(const Value& config, Settings& settings) {
  const Value* section = settings.find(config, "bf16");
  if (const Value* older = settings.find(config, "bfloat16")) {
    if (section != nullptr) older->fail("'bfloat16' repeats 'bf16'");
    section = older;
  }
  if (section == nullptr) return trainer_wants("bf16", settings);
  settings.allow_only(*section, {"enabled", "immediate_grad_update", "check_grad_overflow",
                                 "bf16_master_weights_and_grads", "bf16_optimizer_states"});
  if (!settings.enabled(*section, "enabled")) return false;
  require_off(*section, "bf16_master_weights_and_grads", settings);
  require_off(*section, "bf16_optimizer_states", settings);
  return true;
}

}  // namespace

DType parse_precision(const Value& config, Settings& settings, PrecisionConfig& precision) {
  for (const std::string_view key : {"amp", "torch_autocast"}) {
    const Value* section = settings.find(config, key);
    if (section == nullptr) continue;
    section->refuse_typos_of({"enabled"});
    if (settings.enabled(*section, "enabled")) settings.cannot_model(*section);
  }
  if (const Value* type = settings.find(config, "communication_data_type")) {
    precision.communication = formats::parse_dtype(*type);
  }
  if (const Value* types = settings.find(config, "data_types")) {
    types->refuse_typos_of({"grad_accum_dtype"});
    if (const Value* type = settings.find(*types, "grad_accum_dtype")) {
      precision.accumulation = formats::parse_dtype(*type);
    }
  }

  const DType otherwise = wants_bf16(config, settings) ? DType::bf16 : DType::f32;
  const Value* fp16 = settings.find(config, "fp16");
  if (fp16 == nullptr) {
    if (!trainer_wants("fp16", settings)) return otherwise;
    if (otherwise == DType::bf16) config.fail("'fp16' and 'bf16' cannot both be enabled");
    precision.loss_scale = default_fp16_scale;
    return DType::f16;
  }
  settings.allow_only(*fp16, {"enabled", "auto_cast", "loss_scale", "initial_scale_power",
                              "loss_scale_window", "hysteresis", "consecutive_hysteresis",
                              "min_loss_scale", "fp16_master_weights_and_grads"});
  if (!settings.enabled(*fp16, "enabled")) return otherwise;
  if (otherwise == DType::bf16) fp16->fail("'fp16' and 'bf16' cannot both be enabled");
  require_off(*fp16, "fp16_master_weights_and_grads", settings);
  precision.loss_scale = parse_loss_scale(*fp16, settings);
  return DType::f16;
}

void parse_schedule(const Value& section, Settings& settings, EngineConfig& engine) {
  using Kind = ScheduleConfig::Kind;
  section.allow_only({"type", "params"});
  ScheduleConfig& schedule = engine.schedule;
  const formats::Names types{"WarmupLR", "WarmupDecayLR", "WarmupCosineLR"};
  const Value& kind = section.at("type");
  if (!settings.written_by_hand() && std::ranges::count(types, kind.text()) == 0) {
    return settings.cannot_model(kind, "the scheduler ");
  }
  schedule.kind = static_cast<Kind>(1 + kind.one_of(types));
  if (schedule.kind == Kind::warmup && section.find("params") == nullptr) return;
  const Value& params = section.at("params");

  formats::Names known{"warmup_num_steps", "warmup_type", "last_batch_iteration"};
  double& peak = engine.optimizer.learning_rate;
  if (schedule.kind == Kind::warmup_cosine) {
    known.insert(known.end(), {"warmup_min_ratio", "cos_min_ratio"});
    schedule.initial_rate = peak * settings.number(params, "warmup_min_ratio", 0);
    schedule.final_rate = peak * settings.number(params, "cos_min_ratio", 1e-4);
  } else {
    known.insert(known.end(), {"warmup_min_lr", "warmup_max_lr"});
    if (schedule.kind == Kind::warmup_decay && params.find("warmup_max_lr") == nullptr) peak = 1e-3;
    peak = settings.number(params, "warmup_max_lr", peak);
    schedule.initial_rate = schedule.final_rate = settings.number(params, "warmup_min_lr", 0);
  }
  if (schedule.kind != Kind::warmup) known.emplace_back("total_num_steps");
  settings.allow_only(params, known);

  if (schedule.kind != Kind::warmup) {
    const Value* total = settings.find(params, "total_num_steps");
    schedule.total_steps = (total != nullptr ? *total : params.at("total_num_steps")).integer(0);
  }
  if (const Value* steps = settings.find(params, "warmup_num_steps")) {
    schedule.warmup_steps = steps->integer(0);
  }
  if (const Value* type = settings.find(params, "warmup_type")) {
    schedule.linear_warmup = type->one_of({"log", "linear"}) == 1;
  }
  if (const Value* last = settings.find(params, "last_batch_iteration");
      last != nullptr && last->integer(-1) != -1) {
    settings.cannot_model(*last);
  }
}

}  // namespace shardsim::scenarios
