#include "scenarios/deepspeed_config.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "formats/document.h"
#include "scenarios/deepspeed_numerics.h"
#include "sim/cluster.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

using formats::Names;
using formats::Value;

constexpr int64_t max_batch = 1 << 20;

class ConfigParser {
 public:
  TrainingConfig parse(const Value& config, int dp, bool written_by_hand) && {
    const Names known = modelled_config_keys();
    if (written_by_hand) {
      Names allowed{"steps_per_print",
                    "wall_clock_breakdown",
                    "dump_state",
                    "memory_breakdown",
                    "zero_allow_untested_optimizer",
                    "zero_force_ds_cpu_optimizer",
                    "prescale_gradients",
                    "gradient_predivide_factor",
                    "sparse_gradients",
                    "disable_allgather",
                    "activation_checkpointing",
                    "aio",
                    "checkpoint",
                    "comms_logger",
                    "flops_profiler",
                    "tensorboard",
                    "wandb",
                    "comet",
                    "csv_monitor",
                    "timers",
                    "autotuning",
                    "elasticity",
                    "hybrid_engine",
                    "compile",
                    "graph_harvesting"};
      allowed.insert(allowed.end(), known.begin(), known.end());
      config.allow_only(allowed);
    }
    if (const Value* accelerate = config.find("deepspeed_config")) accelerate->fail_unsupported();
    for (const Value& entry : config.entries()) {
      if (std::ranges::count(known, entry.key()) == 0) ignored_.emplace_back(entry.key());
    }
    result_.dtype = parse_precision(config, settings_, result_.engine.precision);
    parse_batch(config, dp);
    if (const Value* clip = settings_.find(config, "gradient_clipping")) {
      result_.engine.max_gradient_norm = clip->number(0);
    }
    if (const Value* optimizer = settings_.find(config, "optimizer")) parse_optimizer(*optimizer);
    if (const Value* scheduler = settings_.find(config, "scheduler")) {
      parse_schedule(*scheduler, settings_, result_.engine);
    }
    if (const Value* zero = settings_.find(config, "zero_optimization")) parse_zero(*zero);

    if (!settings_.automatic().empty()) {
      result_.notes.push_back("\"auto\" was read as the default for " +
                              join(settings_.automatic()));
    }
    if (!ignored_.empty()) {
      result_.notes.push_back(concat(unmodelled_note, join(ignored_)));
    }
    return std::move(result_);
  }

 private:
  void parse_batch(const Value& config, int dp) {
    const Value* micro = settings_.find(config, "train_micro_batch_size_per_gpu");
    const Value* steps = settings_.find(config, "gradient_accumulation_steps");
    int64_t rows = micro != nullptr ? micro->integer(1, max_batch) : 1;
    int64_t accumulation = steps != nullptr ? steps->integer(1, max_batch) : 1;
    if (const Value* global = settings_.find(config, "train_batch_size")) {
      const int64_t total = global->integer(1, max_batch * dp);
      const int64_t unit = rows * accumulation * dp;
      const bool determined = micro != nullptr && steps != nullptr;
      if (determined ? total != unit : total % unit != 0) {
        global->fail_expecting(concat(determined ? "" : "a multiple of ", unit, " (micro-batch ",
                                      rows, " x accumulation ", accumulation, " x dp ", dp, ")"));
      }
      (micro == nullptr ? rows : accumulation) *= total / unit;
    }
    result_.micro_batch_size = rows;
    result_.engine.accumulation_steps = static_cast<int>(accumulation);
  }

  void parse_optimizer(const Value& section) {
    section.allow_only({"type", "params", "legacy_fusion"});
    std::string type = section.at("type").text();
    std::ranges::transform(type, type.begin(), [](unsigned char c) { return std::tolower(c); });
    if (type != "adamw" && type != "adam" && type != "sgd") {
      section.at("type").fail_expecting("one of AdamW, Adam, SGD");
    }
    OptimizerConfig& optimizer = result_.engine.optimizer;
    if (type == "sgd") optimizer.kind = OptimizerKind::sgd;
    const Value* params = section.find("params");
    if (params == nullptr) return;

    const auto read = [&](std::string_view key, double& into) {
      if (const Value* value = settings_.find(*params, key)) into = value->number(0);
    };
    read("lr", optimizer.learning_rate);
    read("weight_decay", optimizer.weight_decay);
    if (type == "sgd") {
      params->allow_only({"lr", "weight_decay", "momentum", "dampening", "nesterov"});
      read("momentum", optimizer.momentum);
      read("dampening", optimizer.dampening);
      optimizer.nesterov = settings_.enabled(*params, "nesterov");
    } else {
      parse_adam(*params);
      read("eps", optimizer.epsilon);
      // DeepSpeed's "Adam" decays as AdamW does, unless told otherwise.
      if (type == "adam" && !settings_.enabled(*params, "adam_w_mode", true)) {
        optimizer.kind = OptimizerKind::adam;
      }
    }
    try {
      result_.engine.validate(1);
    } catch (const std::invalid_argument& error) {
      params->fail(error.what());
    }
  }

  void parse_adam(const Value& params) {
    params.allow_only({"lr", "weight_decay", "betas", "eps", "adam_w_mode", "torch_adam",
                       "bias_correction", "amsgrad"});
    if (settings_.enabled(params, "amsgrad")) params.at("amsgrad").fail_unsupported();
    if (!settings_.enabled(params, "bias_correction", true)) {
      params.at("bias_correction").fail_unsupported();
    }
    if (const Value* betas = settings_.find(params, "betas")) {
      if (betas->items().size() != 2) betas->fail("'betas' must be two numbers");
      result_.engine.optimizer.beta1 = betas->items()[0].number(0, 1);
      result_.engine.optimizer.beta2 = betas->items()[1].number(0, 1);
    }
  }

  void parse_zero(const Value& section) {
    ZeroConfig& zero = result_.engine.zero;
    const std::vector<std::pair<std::string_view, int64_t*>> sizes{
        {"stage3_prefetch_bucket_size", &zero.prefetch_numel},
        {"stage3_param_persistence_threshold", &zero.persistent_parameter_numel},
        {"stage3_model_persistence_threshold", &zero.persistent_total_numel},
        {"stage3_max_live_parameters", &zero.max_live_numel},
        {"stage3_max_reuse_distance", &zero.max_reuse_distance_numel}};
    const Names quantized{"zero_quantized_weights", "zero_quantized_nontrainable_weights",
                          "zero_quantized_gradients"};
    // These decide where DeepSpeed keeps or how it moves values, and not what the values are.
    const Names unmodelled{"sub_group_size",
                           "overlap_comm",
                           "contiguous_gradients",
                           "reduce_scatter",
                           "memory_efficient_linear",
                           "offload_param",
                           "offload_optimizer",
                           "cpu_offload",
                           "cpu_offload_param",
                           "cpu_offload_use_pin_memory",
                           "allgather_partitions",
                           "allgather_bucket_size",
                           "round_robin_gradients",
                           "ignore_unused_parameters",
                           "enable_sanity_checks",
                           "leaf_module",
                           "mics_shard_size",
                           "zeropp_loco_param",
                           "module_granularity_threshold",
                           "stage3_module_granularity_threshold",
                           "gather_16bit_weights_on_model_save",
                           "stage3_gather_16bit_weights_on_model_save",
                           "stage3_gather_fp16_weights_on_model_save",
                           "use_all_reduce_for_fetch_params",
                           "stage3_use_all_reduce_for_fetch_params",
                           "allgather_sequential",
                           "stage3_allgather_sequential"};
    const auto unprefixed = [](std::string_view key) { return key.substr(key.find('_') + 1); };

    Names known{"stage", "zero_hpz_partition_size", "reduce_bucket_size"};
    for (const auto& [key, size] : sizes) known.insert(known.end(), {key, unprefixed(key)});
    for (const Names& names : {quantized, unmodelled}) {
      known.insert(known.end(), names.begin(), names.end());
    }
    section.allow_only(known);
    result_.zero_json = formats::format_json(formats::to_json(section));

    if (const Value* stage = settings_.find(section, "stage");
        stage != nullptr && stage->integer(0) != 3) {
      stage->fail_expecting("3, since shardsim runs ZeRO-3 only");
    }
    if (const Value* hpz = settings_.find(section, "zero_hpz_partition_size")) {
      zero.hpz = std::max(1, static_cast<int>(hpz->integer(0, sim::max_ranks)));
      result_.hpz_location = hpz->location();
    }
    if (const Value* bucket = settings_.find(section, "reduce_bucket_size")) {
      zero.reduce_bucket_numel = bucket->integer(0);
    }
    for (const auto& [key, size] : sizes) {
      const Value* value = settings_.find(section, key);
      if (const Value* alias = settings_.find(section, unprefixed(key))) {
        if (value != nullptr) alias->fail(concat("'", alias->key(), "' repeats '", key, "'"));
        value = alias;
      }
      if (value != nullptr) *size = value->integer(0);
    }
    result_.engine.quantization = {settings_.enabled(section, quantized[0]),
                                   settings_.enabled(section, quantized[2])};
    if (settings_.enabled(section, quantized[1])) section.at(quantized[1]).fail_unsupported();
    std::ranges::copy_if(unmodelled, std::back_inserter(ignored_),
                         [&](std::string_view key) { return section.find(key) != nullptr; });
  }

  TrainingConfig result_;
  Settings settings_;
  Names ignored_;
};

}  // namespace

Names modelled_config_keys() {
  return {"train_batch_size",
          "train_micro_batch_size_per_gpu",
          "gradient_accumulation_steps",
          "gradient_clipping",
          "optimizer",
          "scheduler",
          "zero_optimization",
          "fp16",
          "bf16",
          "bfloat16",
          "amp",
          "torch_autocast",
          "communication_data_type",
          "data_types"};
}

TrainingConfig parse_deepspeed_config(const Value& config, int dp, bool written_by_hand) {
  return ConfigParser().parse(config, dp, written_by_hand);
}

}  // namespace shardsim::scenarios
