#include "harness/targets/python/deepspeed_job.h"

#include <set>

#include "harness/targets/python/release.h"
#include "harness/targets/scenario_target.h"
#include "scenarios/deepspeed_writer.h"
#include "scenarios/models/lora_config.h"
#include "scenarios/operation_kind.h"
#include "support/named.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

using models::ProbeLayer;
using models::ProbeSpec;

// Its buffer is allocated whole, and any size that holds all gradients behaves alike.
int64_t bucket_numel(const Scenario& scenario) {
  int64_t most = 0;
  const auto measure = [&](const Operation& /*operation*/, const Job& job) {
    int64_t numel = 1;
    for (const models::ParameterSpec& parameter : job.parameters()) numel += parameter.numel();
    most = std::max(most, numel);
  };
  measure({}, scenario.job);
  walk_program(scenario.job, scenario.program, measure);
  return std::min(most, scenario.job.config.zero.reduce_bucket_numel);
}

bool is_users_file(const Scenario& scenario) {
  return !scenario.written_config.file.empty();
}

Json describe_layers(const ProbeSpec& probe, const std::vector<ProbeLayer>& layers) {
  Json list = Json::array();
  for (const ProbeLayer& layer : layers) {
    Json one{{"name", layer.name},
             {"params", Json::array()},
             {"reads", Json::array()},
             {"repeat", layer.repeat},
             {"when", Json::object()},
             {"leaf", layer.leaf},
             {"layers", describe_layers(probe, layer.layers)}};
    for (const auto& [key, id] : layer.params) {
      one["params"].push_back(Json::array({key, probe.parameters[id].name}));
    }
    for (const int id : layer.reads) one["reads"].push_back(probe.parameters[id].name);
    if (layer.when.steps) one["when"]["step"] = *layer.when.steps;
    if (layer.when.micro_batches) one["when"]["micro_batch"] = *layer.when.micro_batches;
    if (layer.when.ranks) one["when"]["rank"] = *layer.when.ranks;
    list.push_back(std::move(one));
  }
  return list;
}

// Notes, for each parameter, the outermost leaf around each of its users, or null.
void find_users(const std::vector<ProbeLayer>& layers, const ProbeLayer* leaf,
                std::vector<std::set<const ProbeLayer*>>& users) {
  for (const ProbeLayer& layer : layers) {
    const ProbeLayer* around = leaf == nullptr && layer.leaf ? &layer : leaf;
    for (const auto& [key, id] : layer.params) users[id].insert(around);
    for (const int id : layer.reads) users[id].insert(around);
    find_users(layer.layers, around, users);
  }
}

void require_supported(const ProbeSpec& probe, DType dtype) {
  std::vector<std::set<const ProbeLayer*>> users(probe.parameters.size());
  find_users(probe.layers, nullptr, users);
  for (size_t p = 0; p < users.size(); ++p) {
    const models::ParameterSpec& parameter = probe.parameters[p];
    if (parameter.dtype != dtype) {
      throw Unsupported(concat("DeepSpeed gives a model one type, and '", parameter.name, "' is ",
                               name_of(parameter.dtype), " in one of ", name_of(dtype)));
    }
    if (users[p].size() > 1) {
      throw Unsupported(concat("a leaf of DeepSpeed's has its parameters to itself, and '",
                               parameter.name, "' is used inside and outside one"));
    }
  }
}

}  // namespace

std::optional<int> mics_shard_ranks(const Scenario& scenario) {
  const Json config = Json::parse(scenario.written_config.json);
  const Json::json_pointer key("/zero_optimization/mics_shard_size");
  if (!config.contains(key) || !config[key].is_number_integer()) return std::nullopt;
  const int64_t size = config[key];
  if (size < 1 || scenario.job.dp() % size != 0) return std::nullopt;
  return size;
}

Scenario adapted_to_deepspeed(Scenario scenario, const std::string& release) {
  Job& job = scenario.job;
  const std::vector<int> numbers = numbers_of(release);
  job.conventions = {
      .own_operators = true,
      .narrows_first = true,
      .updates_unused = true,
      .quantizes_messages = true,
      .grows_scale_early = numbers > std::vector{0, 1} && numbers < std::vector{0, 17, 1},
      .hides_memory = true};
  if (const int stage = scenario.written_config.stage; stage < 3) {
    job.conventions.sums_locally = job.conventions.shows_applied = true;
    job.conventions.steps_when_built = stage == 0 && scenario.dtype != DType::f32;
    job.conventions.grows_scale_early = job.conventions.grows_scale_early && stage > 0;
    // These are for parameters that are gathered.
    job.sharded_init = false;
    job.config.quantization = {};
  }
  // MiCS averages within a replica, and then across them.
  if (mics_shard_ranks(scenario)) job.conventions.sums_locally = true;
  PrecisionConfig& precision = job.config.precision;
  precision.communication = precision.communication.value_or(scenario.dtype);
  precision.accumulation = precision.accumulation.value_or(scenario.dtype);
  // DeepSpeed takes whole numbers from 1 on.
  if (!is_users_file(scenario))
    precision.loss_scale.minimum = std::ceil(precision.loss_scale.minimum);
  // Within one node, qgZ falls back to the ordinary reduction.
  if (largest_dp(scenario) / job.topology.ranks_per_node <= 1) {
    job.config.quantization.gradients = false;
  }
  for (std::string& note : scenario.notes) {
    if (note.starts_with(scenarios::unmodelled_note)) {
      note += "; DeepSpeed got them";
    }
  }
  return scenario;
}

Json config_for_deepspeed(const Scenario& scenario, const Job& job) {
  scenarios::TrainingConfig training = scenario.training(job);
  training.engine.zero.reduce_bucket_numel = bucket_numel(scenario);
  const Json written = Json::parse(training.written.json);
  if (is_users_file(scenario)) {
    PrecisionConfig& precision = training.engine.precision;
    if (!written.contains("communication_data_type")) precision.communication.reset();
    if (!written.contains("/data_types/grad_accum_dtype"_json_pointer))
      precision.accumulation.reset();
  }
  Json config = to_deepspeed_json(training);
  if (!is_users_file(scenario)) config.erase("optimizer");
  // The ranks then build PyTorch's own, for which Trainer too sets these.
  if (!config.contains("optimizer")) {
    config.update(
        Json{{"zero_allow_untested_optimizer", true}, {"zero_force_ds_cpu_optimizer", false}});
  }
  // These write outside the run's folder, or to a tracker.
  for (const char* key :
       {"autotuning", "comet", "csv_monitor", "flops_profiler", "nebula", "tensorboard", "wandb"}) {
    if (config.contains(Json::json_pointer(concat("/", key, "/enabled"))))
      config[key]["enabled"] = false;
  }
  return config;
}

void require_supported(const Scenario& scenario) {
  if (const auto* probe = std::get_if<ProbeSpec>(&scenario.job.model)) {
    require_supported(*probe, scenario.dtype);
  }
  for (const sim::Fault& fault : scenario.faults.list) {
    if (fault.kind->noticed_by == "weights" && scenario.job.quantizes_weights()) {
      throw Unsupported(
          "under DeepSpeed's qwZ a weight has only a bound, which one bit does not pass");
    }
    if (fault.kind->needs_disk()) {
      throw Unsupported(concat(fault.kind->name,
                               " needs the simulated disk, and DeepSpeed writes to a real one"));
    }
  }
  const Json zero = config_for_deepspeed(scenario, scenario.job).at("zero_optimization");
  for (const char* device : {"/offload_param/device", "/offload_optimizer/device"}) {
    if (const Json::json_pointer place(device); zero.contains(place) && zero[place] == "nvme") {
      throw Unsupported("offloading to NVMe needs DeepSpeed's compiled operators");
    }
  }
}

Json describe_job(const Scenario& scenario, const Job& job) {
  if (!job.buffers.empty() || !job.after_micro_batch.empty()) {
    throw Unsupported(
        "a scenario's buffers and after_micro_batch run only on shardsim's engine; on a framework, "
        "a script case has both");
  }
  Json described{{"seed", job.seed},
                 {"dtype", name_of(scenario.dtype)},
                 {"sharded_init", job.sharded_init},
                 {"recompute", job.recompute},
                 {"config", config_for_deepspeed(scenario, job)}};
  Json optimizer = spelled_out(scenario.training(job))["optimizer"];
  optimizer["params"].erase("adam_w_mode");
  described.update(Json{{"optimizer", optimizer["type"]},
                        {"optimizer_settings", optimizer["params"]},
                        {"scheduler", spelled_out(scenario.training(job))["scheduler"]}});
  const auto* probe = std::get_if<ProbeSpec>(&job.model);
  if (probe == nullptr) {
    described["config_json"] = models::model_layout(job.model).config_json;
    return described;
  }
  described["layers"] = describe_layers(*probe, probe->layers);
  for (const models::ParameterSpec& parameter : probe->parameters) {
    described["parameters"].push_back(
        {{"name", parameter.name}, {"shape", parameter.shape}, {"trainable", parameter.trainable}});
  }
  return described;
}

Json describe_batch(const Job& job, const models::Batch& batch) {
  if (!std::holds_alternative<ProbeSpec>(job.model)) {
    return {{"rows", batch.rows},
            {"seed",
             Random(job.seed).fork(batch.step).fork(batch.micro_batch).fork(batch.rank).next()}};
  }
  Json described{
      {"place", {{"step", batch.step}, {"micro_batch", batch.micro_batch}, {"rank", batch.rank}}}};
  for (const std::vector<int64_t>& row : batch.rows) {
    for (const char* purpose : {"start", "target"}) {
      described[purpose].push_back(models::probe_number(row, purpose));
    }
  }
  return described;
}

Json describe_change(const Operation& change, const models::Plan& plan, bool has_engine) {
  if (change.keyword == "merge_lora")
    throw Unsupported("DeepSpeed has no way to train on after adapters have been merged");
  if (has_engine && !named(scenarios::operation_kinds(), change.keyword).changes_only_values) {
    throw Unsupported(
        "DeepSpeed has no way to add, resize or freeze parameters once its engine exists");
  }
  const auto* lm = std::get_if<models::CausalLmSpec>(&plan.after);
  Json command{{"do", "change"},
               {"kind", change.keyword},
               {"writer", change.writer},
               {"filled", Json::array()},
               {"measures", false},
               {"vocabulary", models::vocabulary_of(plan.after)},
               {"lora", lm != nullptr && lm->lora ? lm->lora->json : ""}};
  const std::vector<models::ParameterSpec>& parameters = models::parameters_of(plan.after);
  for (size_t p = 0; p < parameters.size(); ++p) {
    command["trainable"][parameters[p].name] = parameters[p].trainable;
    if (plan.origins[p].values) command["filled"].push_back(parameters[p].name);
    if (plan.origins[p].action == models::Origin::Action::measure) command["measures"] = true;
  }
  return command;
}

}  // namespace shardsim::harness::python
