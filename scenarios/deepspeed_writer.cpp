#include "scenarios/deepspeed_writer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/text.h"

namespace shardsim::scenarios {
namespace {

using Json = nlohmann::ordered_json;
using Pointer = Json::json_pointer;

Json zero_section(const TrainingConfig& training) {
  const ZeroConfig& config = training.engine.zero;
  Json zero{{"stage", training.written.stage}};
  for (const auto& [key, numel] :
       {std::pair("prefetch_bucket_size", config.prefetch_numel),
        {"param_persistence_threshold", config.persistent_parameter_numel},
        {"model_persistence_threshold", config.persistent_total_numel},
        {"max_live_parameters", config.max_live_numel},
        {"max_reuse_distance", config.max_reuse_distance_numel}}) {
    zero[concat("stage3_", key)] = numel;
  }
  zero.update(Json{{"zero_hpz_partition_size", config.hpz},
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

// Calls visit(place, value) for all that is not a section.
template <typename Visit>
void for_each_setting(const Json& section, const Visit& visit, const Pointer& above = Pointer()) {
  for (const auto& [key, value] : section.items()) {
    value.is_object() ? for_each_setting(value, visit, above / key) : visit(above / key, value);
  }
}

// Where the file has the setting, if that is under its other name.
Pointer as_named_in(const Json& written, const Pointer& place) {
  for (const auto& [name, other] : {std::pair<std::string, std::string>("/bf16/", "/bfloat16/"),
                                    {"/zero_optimization/stage3_", "/zero_optimization/"}}) {
    if (!place.to_string().starts_with(name)) continue;
    Pointer alias(other + place.to_string().substr(name.size()));
    const bool is_section = other == "/bfloat16/";
    if (written.contains(is_section ? alias.parent_pointer() : alias)) return alias;
  }
  return place;
}

// Whether Trainer's arguments fill it where it is left out, or its default differs by release.
bool needs_stating(const Pointer& place, const Json& written, const Json& meaning) {
  const std::string path = place.to_string();
  if (path.starts_with("/optimizer/params/")) {
    const bool is_modelled =
        written.contains("optimizer") && written["optimizer"].is_object() &&
        lower_case(written["optimizer"].value("type", ""))
            .starts_with(meaning["optimizer"]["type"] == "SGD" ? "sgd" : "adam");
    return is_modelled && std::ranges::count(formats::Names{"lr", "weight_decay", "betas", "eps"},
                                             place.back()) > 0;
  }
  return std::ranges::count(
             formats::Names{"train_micro_batch_size_per_gpu", "gradient_accumulation_steps",
                            "gradient_clipping", "enabled", "warmup_num_steps", "total_num_steps",
                            "warmup_max_lr"},
             place.back()) > 0;
}

// What is still "auto" then has its default.
void drop_auto(Json& section) {
  for (auto entry = section.begin(); entry != section.end();) {
    if (entry->is_object()) drop_auto(*entry);
    if (*entry == "auto" && entry.key() == "enabled") *entry = false;
    entry = *entry == "auto" ? section.erase(entry) : std::next(entry);
  }
}

}  // namespace

Json spelled_out(const TrainingConfig& training) {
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

Json to_deepspeed_json(const TrainingConfig& training) {
  const Json written = Json::parse(training.written.json);
  const Json now = spelled_out(training);
  Json config = written;
  drop_auto(config);
  config.erase("train_batch_size");  // It follows from the rest, at any dp.
  if (training.written.file.empty()) {
    for (const char* key : {"optimizer", "scheduler", "fp16", "bf16", "bfloat16"})
      config.erase(key);
    for_each_setting(now, [&](const Pointer& place, const Json& value) {
      config[as_named_in(config, place)] = value;
    });
    return config;
  }
  const Json meaning = Json::parse(training.written.meaning);
  for_each_setting(now, [&](const Pointer& place, const Json& value) {
    const Pointer named = as_named_in(written, place);
    const bool is_open = written.contains(named) && !written[named].is_null()
                             ? written[named] == "auto"
                             : needs_stating(place, written, meaning);
    if (is_open || meaning.value(place, Json()) != value) config[named] = value;
  });
  return config;
}

Json scenario_keys(const TrainingConfig& training) {
  Json keys{{"config", to_deepspeed_json(training)}};
  if (training.written.file.empty()) return keys;
  keys["config_from"] = training.written.file;
  if (keys["config"].contains("optimizer")) return keys;
  // The optimizer is then the Trainer's own.
  const OptimizerConfig& optimizer = training.engine.optimizer;
  keys["auto"] = {{"learning_rate", optimizer.learning_rate},
                  {"weight_decay", optimizer.weight_decay},
                  {"adam_beta1", optimizer.beta1},
                  {"adam_beta2", optimizer.beta2},
                  {"adam_epsilon", optimizer.epsilon}};
  return keys;
}

std::vector<std::string> changes_between(const Json& written, const Json& given) {
  const auto name_at = [](const Pointer& place) {
    std::string name = place.to_string().substr(1);
    std::ranges::replace(name, '/', '.');
    return name;
  };
  std::vector<std::string> changes;
  for_each_setting(given, [&](const Pointer& place, const Json& value) {
    const std::string old = written.contains(place) ? written[place].dump() : "unset";
    if (written.contains(place) && written[place] == value) return;
    changes.push_back(concat(name_at(place), " ", old, " to ", value.dump()));
  });
  for_each_setting(written, [&](const Pointer& place, const Json& /*value*/) {
    if (!given.contains(place)) changes.push_back(name_at(place) + " left out");
  });
  return changes;
}

}  // namespace shardsim::scenarios
