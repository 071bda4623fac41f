// Takes out of a drawn script case what its framework's documentation or own checks rule out.
#include <numeric>

#include "property_tests/draw.h"

namespace shardsim::fuzz {
namespace {

using Pointer = Json::json_pointer;

void erase_operations(Json& script, std::string_view name) {
  std::erase_if(script["operations"].get_ref<Json::array_t&>(),
                [&](const Json& it) { return it.contains(name); });
}

void erase(Json& script, const char* place) {
  const Pointer pointer(place);
  if (script.contains(pointer)) script[pointer.parent_pointer()].erase(pointer.back());
}

// What the rules below ask of a case.
struct Traits {
  explicit Traits(const Json& script)
      : stage(stage_of(script)),
        is_configured(script.contains("/config/optimizer"_json_pointer)),
        optimizer(script.value(
            Pointer(is_configured ? "/config/optimizer/type" : "/optimizer/type"), "")),
        is_adam(optimizer.starts_with("Adam") &&
                (is_configured || !script.contains("/optimizer/params/amsgrad"_json_pointer))),
        is_fp16(script.contains("/config/fp16"_json_pointer)),
        offloads_optimizer(
            script.contains("/config/zero_optimization/offload_optimizer"_json_pointer)),
        offloads(offloads_optimizer ||
                 script.contains("/config/zero_optimization/offload_param"_json_pointer)),
        // At stage 1, DeepSpeed then takes its BF16_Optimizer.
        sums_bf16_in_fp32(!is_fp16 && script.contains("/config/bf16"_json_pointer) &&
                          script.value("/config/data_types/grad_accum_dtype"_json_pointer, "") ==
                              "fp32") {}

  int stage;
  bool is_configured;  // DeepSpeed builds the optimizer.
  std::string optimizer;
  bool is_adam;
  bool is_fp16;
  bool offloads_optimizer;
  bool offloads;
  bool sums_bf16_in_fp32;
};

void fit_config_to_deepspeed(const Traits& it, Json& script) {
  const auto has = [&](const char* place) { return script.contains(Pointer(place)); };
  const bool is_muon = it.optimizer == "Muon";
  const bool has_cpu_adam = it.is_configured && it.is_adam;
  if ((is_muon && it.stage == 3) || (it.stage >= 2 && (has("/config/prescale_gradients") ||
                                                       has("/config/gradient_predivide_factor"))))
    script["config"]["zero_optimization"]["reduce_scatter"] = false;
  const bool has_narrow_masters = it.stage > 0 && has_cpu_adam && !it.sums_bf16_in_fp32;
  for (const auto& [place, is_ruled_out] :
       {std::pair("/optimizer", it.is_configured),
        {"/groups", is_muon},
        {"/scheduler", has("/config/scheduler")},
        {"/config/bf16", it.is_fp16},
        {"/config/torch_autocast", it.is_fp16},
        {"/config/bf16/bf16_master_weights_and_grads", !has_narrow_masters},
        {"/config/bf16/bf16_optimizer_states", !has_narrow_masters},
        {"/config/fp16/fp16_master_weights_and_grads",
         !has_narrow_masters || !it.offloads_optimizer},
        {"/config/gradient_allreduce_op", it.stage == 3},
        {"/config/data_types/keep_in_fp32_modules",
         it.stage < 3 || has("/config/zero_optimization/offload_param")},
        {"/config/zero_optimization/offload_optimizer/ratio", !has_cpu_adam},
        {"/config/zero_optimization/compute_grad_norm",
         it.sums_bf16_in_fp32 || it.offloads ||
             script.value("/config/gradient_clipping"_json_pointer, 0.0) > 0},
        {"/config/data_types/grad_accum_dtype", it.stage == 0},
        {"/faults", !it.is_fp16},
        {"/model/sharded_init", it.stage < 3}}) {
    if (is_ruled_out) erase(script, place);
  }
  if (has("/config/bf16") && has("/config/torch_autocast"))
    script["config"]["torch_autocast"]["dtype"] = "bfloat16";
}

void fit_loop_to_deepspeed(const Traits& it, Json& script) {
  const Json loop = script["loop"];
  const std::string accumulation = loop.value("accumulation", "");
  const bool has_zero_optimizer = it.stage > 1 || (it.stage == 1 && !it.sums_bf16_in_fp32);
  const bool overlaps = script.value("/config/zero_optimization/overlap_comm"_json_pointer, false);
  for (const auto& [place, is_ruled_out] :
       {std::pair("/loop/no_sync",
                  it.stage >= 2 || (!accumulation.empty() && accumulation != "marked")),
        {"/loop/own_loss_scale", it.stage == 0 || !it.is_fp16},
        {"/loop/between_micro_batches",
         it.stage == 0 && loop.value("between_micro_batches", "") == "inspect"},
        {"/loop/backward", it.stage == 0 && loop.value("backward", "") == "bare"},
        {"/loop/accumulation", (accumulation == "coalesced" && !has_zero_optimizer) ||
                                   (accumulation == "unmanaged" && it.stage < 2 && overlaps)}}) {
    if (is_ruled_out) erase(script, place);
  }
}

void fit_operations_to_deepspeed(const Traits& it, Json& script) {
  const bool has_movable_state =
      it.is_adam && !it.offloads && (it.stage < 3 || it.is_configured) &&
      !(it.stage == 1 && it.sums_bf16_in_fp32) &&
      !script.contains("/config/data_types/keep_in_fp32_modules"_json_pointer);
  // Neither converter reads the files that NVMe offload adds to a checkpoint.
  const bool converts = it.stage > 0 && script["config"].dump().find("nvme") == std::string::npos;
  for (const auto& [name, is_offered] : {std::pair("edit", it.stage == 3),
                                         {"empty_partition_cache", it.stage == 3},
                                         {"export", converts},
                                         {"universal_restart", converts && it.is_adam},
                                         {"offload_states", it.stage > 0 && has_movable_state}}) {
    if (!is_offered) erase_operations(script, name);
  }
  if (it.stage > 0 && !(converts && it.is_adam)) script.erase("resume_dp");
}

// DeepSpeed's experts need stage 2 at most, and groups of their own, which it makes for its own
// optimizers.
void fit_experts(const Traits& it, Json& script) {
  const bool has_groups = it.is_configured && it.optimizer != "Muon" && !script.contains("groups");
  const bool is_plain =
      script.value("/config/zero_optimization/contiguous_gradients"_json_pointer, true) &&
      script.value("/config/zero_optimization/reduce_scatter"_json_pointer, true);
  const bool are_trained = !script["operations"][0].contains("add_lora");
  if (it.stage < 3 && has_groups && are_trained && is_plain && !script.contains("resume_dp"))
    return;
  std::erase_if(script["model"]["layers"].get_ref<Json::array_t&>(),
                [](const Json& layer) { return layer.value("module", "") == "MoE"; });
}

// FSDP2 refuses scalars, and needs all ranks to use the same parameters of a unit.
void fit_layers_to_fsdp2(Json& parent) {
  for (Json& layer : parent["layers"]) {
    layer.erase("leaf");
    if (layer.contains(Pointer("/when/ranks"))) layer.erase("when");
    if (layer.contains("layers")) fit_layers_to_fsdp2(layer);
    if (!layer.contains("params")) continue;
    for (Json& shape : layer["params"]) {
      if (shape.empty()) shape.push_back(1);
    }
  }
}

// Each group of ranks that the case names must fit into the second job too.
void fit_resume(Json& script) {
  if (!script.contains("resume_dp")) return;
  int group = 1;
  for (const char* place : {"/config/zero_optimization/zero_hpz_partition_size", "/fsdp2/replicas",
                            "/fsdp2/reshard_after_forward"}) {
    if (const Json size = script.value(Pointer(place), Json()); size.is_number())
      group = std::lcm(group, size.get<int>());
  }
  const int dp = script["resume_dp"];
  if (dp % group != 0 || dp == script["dp"] || script.contains("second_model"))
    script.erase("resume_dp");
}

}  // namespace

int stage_of(const Json& script) {
  return script.value("/config/zero_optimization/stage"_json_pointer, 3);
}

Json fitted(Json script) {
  fit_resume(script);
  if (script["framework"] == "fsdp2") {
    fit_layers_to_fsdp2(script["model"]);
    // The first model stays after a restart, and the second job would lack it.
    if (script.contains("resume_dp")) erase_operations(script, "restart");
    return script;
  }
  const Traits traits(script);
  fit_config_to_deepspeed(traits, script);
  fit_loop_to_deepspeed(traits, script);
  fit_operations_to_deepspeed(traits, script);
  fit_experts(traits, script);
  return script;
}

}  // namespace shardsim::fuzz
