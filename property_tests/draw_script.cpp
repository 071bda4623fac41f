#include "property_tests/draw.h"

namespace shardsim::fuzz {
namespace {

using Pointer = Json::json_pointer;

// Sets the key once in so many cases.
void perhaps(Json& section, const char* key, int64_t one_of_so_many, const Json& value) {
  if (one_in(one_of_so_many)) section[key] = value;
}

// Stock modules and buffers, beside the probe's own parameters.
void add_modules(Json& parent) {
  for (Json& layer : parent["layers"]) {
    perhaps(layer, "module", 2,
            one_of({"Linear", "Linear", "Linear", "LayerNorm", "Embedding", "Dropout"}));
    perhaps(layer, "buffer", 8, one_of({"float32", "float32", "int64", "bool", "float64"}));
    if (layer.contains("layers")) add_modules(layer);
  }
}

Json script_model(Draft& draft, bool has_experts) {
  Json model = draw_model(draft);
  model.erase("kind");
  add_modules(model);
  if (one_in(6)) model["layers"][between(0, std::ssize(model["layers"]) - 1)]["stream"] = true;
  if (has_experts) model["layers"].push_back({{"name", "experts"}, {"module", "MoE"}});
  // It always runs, so that each loss has a backward pass.
  model["layers"].push_back({{"name", "head"}, {"module", "Linear"}});
  if (model.contains("recompute")) perhaps(model, "reentrant", 3, true);
  perhaps(model, "returns", 5, one_of({"tuple", "dict"}));
  draft.sizes.insert(draft.sizes.end(), {4, 16});
  return model;
}

Json pytorch_optimizer() {
  const std::string type = one_of({"AdamW", "Adam", "SGD", "SGD", "Adagrad", "RMSprop"});
  Json params{{"lr", 0.01}};
  perhaps(params, "weight_decay", 2, 0.1);
  if (type == "SGD") perhaps(params, "momentum", 2, 0.9);
  if (type == "Adam") perhaps(params, "amsgrad", 3, true);
  return {{"type", type}, {"params", params}};
}

Json offload_target(bool is_nvme) {
  if (is_nvme) return {{"device", "nvme"}, {"nvme_path", "nvme"}};
  return {{"device", "cpu"}, {"pin_memory", one_in(2)}};
}

void add_offload(const Draft& draft, int stage, Json& zero) {
  zero.erase("offload_optimizer");
  if (stage > 0 && one_in(4)) {
    Json offload = offload_target(stage == 3 && one_in(2));
    if (offload["device"] == "nvme") {
      for (const char* key : {"pipeline_read", "pipeline_write"}) perhaps(offload, key, 8, true);
      perhaps(offload, "fast_init", 3, true);
      offload["buffer_count"] = 16;  // A pipeline holds the state of three groups.
    } else if (stage == 3) {
      perhaps(offload, "ratio", 4, 0.5);
    }
    zero["offload_optimizer"] = offload;
    if (stage == 2) perhaps(zero, "retain_gpu_grad_partition_until_step", 4, true);
  }
  if (stage < 3 || !one_in(zero.contains("offload_optimizer") ? 2 : 10)) return;
  // ZeRO-Infinity has both on NVMe.
  const bool has_nvme = zero.value("/offload_optimizer/device"_json_pointer, "") == "nvme";
  Json offload = offload_target(has_nvme ? !one_in(4) : one_in(4));
  if (offload["device"] == "nvme") {
    offload.update(Json{{"max_in_cpu", one_in(2) ? 0 : one_of(draft.sizes)},
                        {"buffer_count", 30},
                        {"buffer_size", 1 << 13}});
  }
  zero["offload_param"] = offload;
}

void add_zero_settings(const Draft& draft, int stage, Json& config) {
  Json& zero = config["zero_optimization"];
  zero["stage"] = stage;
  if (stage < 3) {
    for (const Json all = zero; const auto& [key, value] : all.items()) {
      if (key.starts_with("stage3_") || key.starts_with("zero_") || key == "sub_group_size")
        zero.erase(key);
    }
  }
  if (stage == 1 || stage == 2) {
    for (const char* key : {"round_robin_gradients", "parameter_alignment"})
      perhaps(zero, key, 6, true);
    for (const char* key : {"use_multi_rank_bucket_allreduce", "compute_grad_norm"})
      perhaps(zero, key, 6, false);
    perhaps(zero, "allgather_bucket_size", 8, 2 * between(1, 20));
    perhaps(zero, "elastic_checkpoint", 10, true);
    perhaps(zero, "load_from_fp32_weights", 10, false);
  }
  if (stage == 3) {
    perhaps(zero, "stage3_module_granularity_threshold", 12, one_of(draft.sizes));
    perhaps(zero, "stage3_allgather_sequential", 10, true);
    perhaps(zero, "memory_efficient_linear", 10, false);
    perhaps(zero, "enable_sanity_checks", 12, true);
    perhaps(zero, "save_muon_momentum_buffer_in_memory", 10, true);
  }
  if (zero.value("reduce_bucket_size", 0) == 0) zero["reduce_bucket_size"] = one_of({1, 20, 5000});
  perhaps(zero, "overlap_comm", 2, !one_in(3));
  add_offload(draft, stage, zero);
  // A shard that is smaller than a block is not swapped.
  if (zero.dump().find("nvme") != std::string::npos && one_in(2))
    config["aio"]["block_size"] = one_of({64, 1 << 20});
  perhaps(config, "prescale_gradients", 12, true);
  perhaps(config, "gradient_predivide_factor", 12, one_of({2.0, 0.5}));
  perhaps(config, "gradient_allreduce_op", 8, "sum");
}

void add_precision_settings(int stage, Json& config) {
  if (one_in(4)) {
    Json autocast{{"enabled", true}, {"dtype", one_of({"bfloat16", "bfloat16", "float16"})}};
    perhaps(autocast, "lower_precision_safe_modules", 4,
            Json::array({"torch.nn.Linear", "torch.nn.Embedding"}));
    config["torch_autocast"] = autocast;
  }
  // As most jobs are, and many with their gradients summed in fp32.
  if (!config.contains("fp16") && one_in(4)) config["bf16"]["enabled"] = true;
  if (config.contains("bf16") && stage > 0 && one_in(3))
    config["data_types"]["grad_accum_dtype"] = "fp32";
  if (config.contains("bf16")) {
    Json& bf16 = config["bf16"];
    for (const char* key : {"immediate_grad_update", "check_grad_overflow"})
      perhaps(bf16, key, 4, true);
    if (one_in(4))
      bf16.update(Json{{"bf16_master_weights_and_grads", true}, {"bf16_optimizer_states", true}});
  }
  // A probe's own parameters of that name.
  if (one_in(4)) config["data_types"]["keep_in_fp32_modules"] = Json::array({"[.]w$"});
  if (one_in(16)) config["data_types"]["buffer_dtype"] = one_of({"fp32", "bf16"});
  if (!config.contains("fp16")) return;
  Json& fp16 = config["fp16"];
  fp16.erase("min_loss_scale");
  perhaps(fp16, "auto_cast", 8, true);
  perhaps(fp16, "fp16_master_weights_and_grads", 3, true);
  if (!fp16.contains("initial_scale_power")) return;
  fp16["initial_scale_power"] = one_of({4, 8, 8, 17});
  if (!one_in(4)) fp16.erase("loss_scale_window");
}

void add_deepspeed(const Draft& draft, int stage, Json& script) {
  Json& config = script["config"];
  add_zero_settings(draft, stage, config);
  add_precision_settings(stage, config);
  config.erase("optimizer");
  if (one_in(2)) {
    config["optimizer"] = {{"type", one_of({"Adam", "AdamW", "AdamW", "Lion", "Adagrad", "Muon"})},
                           {"params", {{"lr", 0.01}, {"weight_decay", one_of({0.0, 0.1})}}}};
  }
  Json loop = Json::object();
  perhaps(loop, "no_sync", 5, true);
  perhaps(loop, "backward", 4, one_of({"bare", "divided"}));
  perhaps(loop, "accumulation", 4, one_of({"marked", "unmanaged", "coalesced"}));
  perhaps(loop, "own_loss_scale", 10, 4);
  perhaps(loop, "between_micro_batches", 6, one_of({"evaluate", "inspect", "gather"}));
  perhaps(loop, "two_passes", 8, true);
  perhaps(loop, "batch_is_on_gpu", 6, true);
  script["loop"] = loop;
  if (one_in(10)) {
    script["faults"].push_back(
        {{"kind", "nonfinite_gradient"}, {"rank", between(0, draft.dp - 1)}, {"step", 1}});
  }
}

void add_fsdp2(const Draft& draft, Json& script) {
  Json config = Json::object();
  for (const char* key :
       {"gradient_accumulation_steps", "gradient_clipping", "bf16", "communication_data_type"}) {
    if (script["config"].contains(key)) config[key] = script["config"][key];
  }
  script["config"] = config;
  Json fsdp2 = Json::object();
  if (draft.hpz > 1 && draft.hpz < draft.dp) {
    fsdp2[one_of({"replicas", "reshard_after_forward"})] = draft.hpz;
  }
  perhaps(fsdp2, "reshard_after_forward", 3, one_in(2));
  perhaps(fsdp2, "units", 3, one_of({"root", "nested", "grouped"}));
  perhaps(fsdp2, "offload", 6, true);
  perhaps(fsdp2, "prefetch", 5, one_of({"forward", "backward"}));
  perhaps(fsdp2, "reshard_after_backward", 8, false);
  perhaps(fsdp2, "force_sum_reduction", 8, true);
  perhaps(fsdp2, "output_dtype", 8, "float32");
  script["fsdp2"] = fsdp2;
  Json loop = Json::object();
  perhaps(loop, "no_sync", 3, one_of({"all", "all", "replicas"}));
  perhaps(loop, "between_micro_batches", 6, one_of({"evaluate", "gather"}));
  perhaps(loop, "two_passes", 6, true);
  perhaps(loop, "autocast", 8, true);
  perhaps(loop, "batch_is_on_gpu", 2, true);
  script["loop"] = loop;
}

// The rest of the model is then frozen, and under zero.Init the adapters are in fp32 beside it.
Json adapters() {
  Json lora{{"r", 2}, {"init_lora_weights", false}, {"target_modules", Json::array({"body"})}};
  if (one_in(2)) lora[one_of({"target_modules", "modules_to_save"})].push_back("head");
  return lora;
}

Json script_operations(bool is_deepspeed) {
  const Json nothing = Json::object();
  Json operations = Json::array();
  const auto add = [&](const char* name, const Json& argument) {
    operations.push_back({{name, argument}});
  };
  if (one_in(5)) add("add_lora", adapters());
  for (int64_t left = between(0, 3); left > 0; --left) {
    if (!one_in(4)) add("train", between(1, 2));
    switch (between(0, is_deepspeed ? 9 : 5)) {
      case 0:
        add("evaluate", 1);
        break;
      case 1:
      case 2:
        add("save", "a");
        if (one_in(2)) add("train", 1);
        add(is_deepspeed
                ? one_of({"load", "load_weights", "restart", "restart", "universal_restart"})
                : one_of({"load", "restart"}),
            nothing);
        break;
      case 3:
        add(is_deepspeed ? one_of({"export", "export_16_bits"}) : "export", "a");
        break;
      case 4:
        add("edit", {{"fill", 0.25}});
        break;
      case 5:
        add("gather", nothing);
        break;
      case 6:
      case 7:
        add("offload_states", {{"non_blocking", one_in(2)}});
        break;
      case 8:
        add("empty_partition_cache", nothing);
        break;
      default:
        add("save", "a");
    }
  }
  add("train", between(1, 2));
  return operations;
}

// Each part suits the number of ranks and the stage, but they need not suit one another yet.
Json loose_script(const std::string& framework, int dp, int stage) {
  Draft draft{.dp = dp, .is_short = dp > 16, .for_deepspeed = true};
  draft.features.quantized_weights = draft.features.quantized_gradients = false;
  // Within a leaf, ranks may use different layers. Stage 0 allows that anywhere.
  if (stage == 1 || stage == 2) draft.features.leaves = false;
  if (draft.features.hpz && stage == 3) draft.hpz = draw_hpz(dp);
  Json script{{"format", 1}, {"framework", framework}, {"dp", dp}};
  const Json model = script_model(draft, /*has_experts=*/stage < 3 && one_in(10));
  script["config"] = draw_config(draft);
  script["config"].erase("train_micro_batch_size_per_gpu");
  perhaps(script["config"], "gradient_clipping", 3, 1.0);
  script["optimizer"] = pytorch_optimizer();
  if (one_in(3)) script["groups"] = one_of({2, 2, 3});
  perhaps(script, "scheduler", 8, "StepLR");
  perhaps(script, "second_model", 10, one_of({"frozen", "trained"}));
  script["model"] = model;
  framework == "fsdp2" ? add_fsdp2(draft, script) : add_deepspeed(draft, stage, script);
  script["operations"] = script_operations(framework == "deepspeed");
  if (dp <= 4) perhaps(script, "resume_dp", 8, between(1, 4));
  return script;
}

// With what one part needs of another.
Json completed(Json script) {
  Json& layers = script["model"]["layers"];
  const bool has_adapters = script["operations"][0].contains("add_lora");
  if (has_adapters && layers[0]["name"] != "body")
    layers.insert(layers.begin(), Json{{"name", "body"}, {"module", "Linear"}});
  // Adapters are mostly added to a model that from_pretrained has sharded.
  if (has_adapters && stage_of(script) == 3 && script["framework"] == "deepspeed" && one_in(2))
    script["model"]["sharded_init"] = true;
  if (!script.contains("optimizer")) script["optimizer"] = pytorch_optimizer();
  return fitted(std::move(script));
}

// The parts that one script case may take from another.
void add_parts(const Json& script, std::vector<Pointer>& parts) {
  for (const char* place : {"", "/config", "/config/zero_optimization", "/loop", "/fsdp2"}) {
    for (const Json section = script.value(Pointer(place), Json::object());
         const auto& [key, value] : section.items()) {
      if (key != "config" && key != "zero_optimization") parts.push_back(Pointer(place) / key);
    }
  }
}

}  // namespace

Json draw_script(const std::string& framework) {
  // Stand-ins take the place of most of the ranks.
  const int dp = one_in(200) ? one_of({65, 256, 2048}) : one_of({1, 2, 2, 2, 2, 2, 3, 3, 4, 4});
  return completed(loose_script(framework, dp, framework == "fsdp2" ? 3 : one_of({0, 1, 2, 3, 3})));
}

Json draw_mutation(Json script) {
  const Json other = loose_script(script["framework"], script["dp"], stage_of(script));
  std::vector<Pointer> parts;
  add_parts(script, parts);
  add_parts(other, parts);
  std::erase_if(parts, [&](const Pointer& it) {
    return script.value(it, Json()) == other.value(it, Json());
  });
  for (int64_t left = parts.empty() ? 0 : between(1, 4); left > 0; --left) {
    const Pointer part = one_of(parts);
    if (other.contains(part)) {
      script[part] = other[part];
    } else if (script.contains(part)) {
      script[part.parent_pointer()].erase(part.back());
    }
  }
  return completed(std::move(script));
}

}  // namespace shardsim::fuzz
