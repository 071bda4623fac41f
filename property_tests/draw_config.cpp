#include "property_tests/draw.h"

namespace shardsim::fuzz {
namespace {

Json optimizer() {
  const std::string type = one_of({"AdamW", "Adam", "SGD"});
  Json params{{"lr", one_of({1e-4, 0.01, 0.1})}};
  if (one_in(2)) params["weight_decay"] = 0.1;
  if (type == "Adam") params.update(Json{{"adam_w_mode", false}, {"betas", {0.5, 0.9}}});
  if (type == "SGD" && !one_in(3)) {
    params["momentum"] = 0.9;
    params.update(one_in(2) ? Json{{"nesterov", true}} : Json{{"dampening", one_of({0.0, 0.3})}});
  }
  return {{"type", type}, {"params", params}};
}

Json scheduler() {
  const std::string type = one_of({"WarmupLR", "WarmupDecayLR", "WarmupCosineLR"});
  Json params{{"warmup_num_steps", between(0, 3)}, {"warmup_type", one_of({"log", "linear"})}};
  params[type == "WarmupCosineLR" ? "warmup_min_ratio" : "warmup_min_lr"] = one_of({0.0, 1e-4});
  if (type != "WarmupLR") params["total_num_steps"] = between(1, 6);
  return {{"type", type}, {"params", params}};
}

Json fp16() {
  if (one_in(4)) return {{"enabled", true}, {"loss_scale", one_of({1, 100})}};
  // Either side of an overflow. There is no floor, at which a correct engine would stop.
  return {{"enabled", true},
          {"initial_scale_power", one_of({1, 8, 17, 19})},
          {"loss_scale_window", between(1, 2)},
          {"hysteresis", between(1, 2)},
          {"consecutive_hysteresis", one_in(3)},
          {"min_loss_scale", 0}};
}

void add_precision(Json& config) {
  if (one_in(2)) {
    config["fp16"] = fp16();
  } else if (!one_in(5)) {
    config["bf16"]["enabled"] = true;
  }
  if (one_in(4)) config["communication_data_type"] = one_of({"fp32", "fp32", "bf16", "fp16"});
  if (one_in(4)) {
    config["data_types"]["grad_accum_dtype"] = one_of({"fp32", "fp32", "bf16", "fp16"});
  }
}

// Nothing, or just below, at or above the size of one parameter or of two.
int64_t threshold(const Draft& draft) {
  if (draft.sizes.empty() || one_in(3)) return 0;
  int64_t numel = one_of(draft.sizes);
  if (one_in(3)) numel += one_of(draft.sizes);
  return std::max<int64_t>(numel + between(-1, 1), 0);
}

// Settings that our engine has no use for, and that take DeepSpeed down other paths.
void draw_deepspeed_paths(const Draft& draft, Json& zero) {
  if (one_in(6)) zero["sub_group_size"] = threshold(draft);
  for (const char* key : {"reduce_scatter", "contiguous_gradients"}) {
    if (one_in(8)) zero[key] = false;
  }
  if (one_in(8)) zero["stage3_use_all_reduce_for_fetch_params"] = true;
  if (one_in(8)) zero["offload_optimizer"]["device"] = "cpu";
}

}  // namespace

void draw_caching(const Draft& draft, Json& zero) {
  zero["stage3_param_persistence_threshold"] = threshold(draft);
  for (const char* key :
       {"reduce_bucket_size", "stage3_prefetch_bucket_size", "stage3_model_persistence_threshold",
        "stage3_max_live_parameters", "stage3_max_reuse_distance"}) {
    zero.erase(key);
    if (one_in(2)) zero[key] = threshold(draft);
  }
}

Json draw_config(const Draft& draft) {
  const Features& features = draft.features;
  Json config = Json::object();
  if (!draft.is_short && one_in(3)) config["gradient_accumulation_steps"] = one_of({2, 2, 3});
  if (one_in(4)) config["train_micro_batch_size_per_gpu"] = between(2, 3);
  if (one_in(2)) config["gradient_clipping"] = one_of({0.0, 0.01});
  if (!one_in(4)) config["optimizer"] = optimizer();
  if (one_in(5)) config["scheduler"] = scheduler();
  if (features.narrow_types) add_precision(config);

  Json zero{{"stage", 3}};
  if (draft.hpz > 1) zero["zero_hpz_partition_size"] = draft.hpz;
  if (features.quantized_weights) zero["zero_quantized_weights"] = true;
  if (features.quantized_gradients) zero["zero_quantized_gradients"] = true;
  if (features.tight_caching) draw_caching(draft, zero);
  if (draft.for_deepspeed) draw_deepspeed_paths(draft, zero);
  config["zero_optimization"] = zero;
  // New releases of DeepSpeed refuse a zero here, which would waste one case in six.
  for (const char* key :
       {"/zero_optimization/reduce_bucket_size", "/scheduler/params/warmup_num_steps"}) {
    const Json::json_pointer place(key);
    if (draft.for_deepspeed && config.value(place, 1) == 0 && !one_in(8)) config[place] = 1;
  }
  return config;
}

}  // namespace shardsim::fuzz
