#include "property_tests/script_case.h"

#include "harness/targets/python/deepspeed_job.h"
#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::fuzz {
namespace {

using Json = nlohmann::ordered_json;

Json section_of(const Json& parent, const char* key) {
  return parent.is_object() && parent.value(key, Json()).is_structured() ? parent[key]
                                                                         : Json::object();
}

// A switch is named with its state, a choice with its value, and anything else by its key.
void add_keys(const Json& section, FeatureSet& features) {
  for (const auto& [key, value] : section.items()) {
    features.insert(value == false      ? "no " + key
                    : value.is_string() ? concat(key, " ", value.get<std::string>())
                                        : key);
  }
}

void add_parameter(const Json& shape, int64_t persistent_numel, FeatureSet& features) {
  int64_t numel = 1;
  for (const Json& size : shape.is_array() ? shape : Json::array()) numel *= size.get<int64_t>();
  if (shape.is_string()) features.insert("a tie");
  if (shape.empty()) features.insert("a scalar");
  if (numel == 0) features.insert("an empty parameter");
  if (numel > persistent_numel) features.insert("a released parameter");
}

void add_layers(const Json& parent, int64_t persistent_numel, FeatureSet& features) {
  for (const Json& layer : section_of(parent, "layers")) {
    for (const auto& [key, name] : {std::pair("leaf", "a leaf"),
                                    {"reads", "a borrowed parameter"},
                                    {"repeat", "a repeated layer"},
                                    {"when", "a layer that does not always run"},
                                    {"frozen", "a frozen parameter"},
                                    {"stream", "a layer on its own stream"},
                                    {"buffer", "a buffer"}}) {
      if (layer.contains(key)) features.insert(name);
    }
    if (layer.contains("module")) features.insert(layer["module"].get<std::string>());
    if (layer.contains("module") && persistent_numel < 16) features.insert("a released parameter");
    for (const Json& shape : section_of(layer, "params"))
      add_parameter(shape, persistent_numel, features);
    add_layers(layer, persistent_numel, features);
  }
}

void add_config(const Json& config, FeatureSet& features) {
  const auto has = [&](const char* place) { return config.contains(Json::json_pointer(place)); };
  Json zero = section_of(config, "zero_optimization");
  const auto is_on_nvme = [&](const char* key) {
    return section_of(zero, key).value("device", "") == "nvme";
  };
  if (const int stage = zero.value("stage", 0); stage < 3 && has("/zero_optimization"))
    features.insert(concat("stage ", stage));
  for (const auto& [name, holds] :
       {std::pair("hpZ", zero.value("zero_hpz_partition_size", 1) > 1),
        {"16 bits", has("/fp16/enabled") || has("/bf16/enabled")},
        {"fp16", has("/fp16/enabled")},
        {"a short loss_scale_window", has("/fp16/loss_scale_window")},
        {"autocast", has("/torch_autocast/enabled")},
        {"autocast in fp16", config.value("/torch_autocast/dtype"_json_pointer, "") == "float16"},
        {"clipping", config.value("gradient_clipping", 0.0) > 0},
        {"accumulation", config.value("gradient_accumulation_steps", 1) > 1},
        {"a type for gradients",
         has("/communication_data_type") || has("/data_types/grad_accum_dtype")},
        {"keep_in_fp32_modules", has("/data_types/keep_in_fp32_modules")},
        {"buffer_dtype", has("/data_types/buffer_dtype")},
        {"check_grad_overflow", has("/bf16/check_grad_overflow")},
        {"summed gradients", config.value("gradient_allreduce_op", "") == "sum"},
        {"prescale_gradients", has("/prescale_gradients")},
        {"gradient_predivide_factor", has("/gradient_predivide_factor")},
        {"NVMe", is_on_nvme("offload_optimizer") || is_on_nvme("offload_param")},
        {"partial offload", has("/zero_optimization/offload_optimizer/ratio")},
        {"masters in 16 bits",
         has("/bf16/bf16_master_weights_and_grads") || has("/fp16/fp16_master_weights_and_grads")},
        {"immediate_grad_update", has("/bf16/immediate_grad_update")},
        {"a schedule", has("/scheduler")}}) {
    if (holds) features.insert(name);
  }
  for (const char* key : {"stage", "zero_hpz_partition_size", "stage3_param_persistence_threshold"})
    zero.erase(key);
  add_keys(zero, features);
}

}  // namespace

Json script_case_of(const Json& scenario, const std::string& framework,
                    const std::string& release) {
  namespace python = harness::python;
  scenarios::Scenario parsed =
      scenarios::parse_scenario(formats::parse_json(formats::format_json(scenario), {}));
  parsed = framework == "fsdp2" ? python::adapted_to_fsdp2(std::move(parsed))
                                : python::adapted_to_deepspeed(std::move(parsed), release);
  const Json job = python::describe_job(parsed, parsed.job);
  Json script{{"format", 1},
              {"framework", framework},
              {"dp", parsed.job.dp()},
              {"config", job["config"]},
              {"model", scenario.at("model")},
              {"operations", scenario.at("program")}};
  script["config"].emplace("gradient_clipping", 1.0);  // A scenario's default.
  if (!job["config"].contains("optimizer") || framework == "fsdp2")
    script["optimizer"] = {{"type", job["optimizer"]}, {"params", job["optimizer_settings"]}};
  if (job.contains("config_json")) {
    script["model"].erase("path");
    script["model"]["config"] = Json::parse(job["config_json"].get<std::string>());
  }
  if (parsed.job.sharded_init) script["model"]["sharded_init"] = true;
  if (scenario.contains("faults")) script["faults"] = scenario["faults"];
  return script;
}

FeatureSet features_of_script_case(const Json& script) {
  FeatureSet features;
  const Json config = section_of(script, "config");
  const Json model = section_of(script, "model");
  if (script.value("dp", 1) > 1) features.insert("several ranks");
  if (script.value("dp", 1) > 2) features.insert("more than two ranks");
  add_config(config, features);
  add_keys(section_of(script, "loop"), features);
  add_keys(section_of(script, "fsdp2"), features);
  for (const Json* owner : {&script, &config}) {
    const std::string type = section_of(*owner, "optimizer").value("type", "");
    if (type.empty() || type == "SGD") continue;
    features.insert(type);
    if (owner == &config) features.insert("DeepSpeed's " + type);
  }
  for (const char* key : {"groups", "scheduler", "second_model", "faults", "resume_dp"}) {
    if (script.contains(key)) features.insert(key);
  }
  for (const char* key : {"sharded_init", "recompute", "reentrant", "returns"}) {
    if (model.contains(key)) features.insert(key);
  }
  constexpr int64_t default_persistent_numel = 100'000;
  add_layers(model,
             config.value("/zero_optimization/stage3_param_persistence_threshold"_json_pointer,
                          default_persistent_numel),
             features);
  for (const Json& operation : section_of(script, "operations")) {
    for (const auto& [name, argument] : operation.items()) {
      if (name != "train") features.insert(name);
    }
  }
  if (features.contains("add_lora")) features.insert("a frozen parameter");
  if (features.contains("resume_dp")) {
    features.insert("save");
    if (config.value("/zero_optimization/stage"_json_pointer, 0) > 0)
      features.insert("universal_restart");
  }
  return features;
}

}  // namespace shardsim::fuzz
