#include "property_tests/cause.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "property_tests/script_case.h"
#include "scenarios/scenario.h"
#include "support/formats/document.h"
#include "support/formats/regex.h"
#include "support/text.h"

namespace shardsim::fuzz {
namespace {

using Flags = std::initializer_list<std::pair<const char*, bool>>;

void add_if(FeatureSet& features, Flags flags) {
  for (const auto& [name, holds] : flags) {
    if (holds) features.insert(name);
  }
}

void add_settings(const scenarios::Scenario& scenario, FeatureSet& features) {
  const EngineConfig& config = scenario.job.config;
  add_if(features,
         {{"several ranks", largest_dp(scenario) > 1},
          {"hpZ", config.zero.hpz > 1},
          {"qwZ", config.quantization.weights},
          {"qgZ", config.quantization.gradients},
          {"16 bits", scenario.dtype != DType::f32},
          {"fp16", scenario.dtype == DType::f16},
          {"accumulation", config.accumulation_steps > 1},
          {"a type for gradients", config.precision.communication || config.precision.accumulation},
          {"a schedule", config.schedule.kind != ScheduleConfig::Kind::constant},
          {"SGD", config.optimizer.kind == OptimizerKind::sgd},
          {"sharded_init", scenario.job.sharded_init},
          {"buffers", !scenario.job.buffers.empty()},
          {"after_micro_batch", !scenario.job.after_micro_batch.empty()},
          {"recompute", scenario.job.recompute}});
  if (const int stage = scenario.written_config.stage; stage < 3)
    features.insert(concat("stage ", stage));
  const auto written = nlohmann::json::parse(scenario.written_config.json);
  for (const std::string key : {"offload_optimizer", "offload_param"}) {
    const nlohmann::json::json_pointer device("/zero_optimization/" + key + "/device");
    if (written.contains(device) && written[device] != "none") features.insert(key);
  }
}

void add_model(const scenarios::Job& job, FeatureSet& features) {
  for (const models::ParameterSpec& parameter : job.parameters()) {
    add_if(features, {{"a released parameter",
                       parameter.numel() > job.config.zero.persistent_parameter_numel},
                      {"a scalar", parameter.shape.empty()},
                      {"an empty parameter", parameter.numel() == 0},
                      {"a frozen parameter", !parameter.trainable},
                      {"a tie", !parameter.aliases.empty()}});
  }
  const auto* probe = std::get_if<models::ProbeSpec>(&job.model);
  if (probe == nullptr) return add_if(features, {{"a language model", true}});
  models::for_each_layer(probe->layers, [&](const models::ProbeLayer& layer) {
    add_if(features, {{"a leaf", layer.leaf},
                      {"a borrowed parameter", !layer.reads.empty()},
                      {"a repeated layer", layer.repeat > 1},
                      {"a layer that does not always run",
                       layer.when.steps || layer.when.micro_batches || layer.when.ranks}});
  });
}

// The innermost frame of the first stack that is not PyTorch's, without its line.
std::string origin_in(const std::string& message) {
  static const formats::Regex stack(R"((?m)(?:^  \S+:[0-9]+ in .*\n?)+)");
  static const formats::Regex frame(R"((?ms).*^  (?!torch/)(\S+):[0-9]+ in ([^\s:]+))");
  const std::vector<std::string> frames = stack.find(message);
  const std::vector<std::string> last = frame.find(frames.empty() ? "" : frames[0]);
  return last.empty() ? "" : concat(" at ", last[1], ":", last[2]);
}

}  // namespace

FeatureSet features_of(const nlohmann::ordered_json& scenario) {
  if (is_script_case(scenario)) return features_of_script_case(scenario);
  FeatureSet features;
  try {
    const scenarios::Scenario parsed =
        scenarios::parse_scenario(formats::parse_json(formats::format_json(scenario), {}));
    add_settings(parsed, features);
    add_model(parsed.job, features);
    walk_program(
        parsed.job, parsed.program,
        [&](const auto& /*operation*/, const scenarios::Job& job) { add_model(job, features); });
    for (const sim::Fault& fault : parsed.faults.list) features.emplace(fault.kind->name);
  } catch (const formats::InputError&) {
    return {};
  }
  for (const auto& operation : scenario.at("program")) {
    if (!operation.is_object()) {
      features.insert(operation.get<std::string>());
    } else if (!operation.contains("train")) {
      features.insert(operation.begin().key());
    }
  }
  return features;
}

FeatureSet lower_stages() {
  return {"stage 0", "stage 1", "stage 2"};
}

FeatureSet stage_in(const FeatureSet& features) {
  return common_to(features, lower_stages());
}

FeatureSet common_to(const FeatureSet& a, const FeatureSet& b) {
  FeatureSet both;
  std::ranges::set_intersection(a, b, std::inserter(both, both.end()));
  return both;
}

std::string symptom_of(std::string_view check, const std::string& message) {
  // Numbers, lists of ranks, names and paths differ from case to case.
  static const formats::Regex particulars(
      R"('[^']*'|\(.*|ranks? [-0-9, ]+|\S*[0-9./]\S*|-?\b(nan|inf)\b,?)");
  static const formats::Regex numbers(R"(\[[0-9]+(, [0-9]+)+\])");
  constexpr size_t max_gist = 70;
  const std::string first_line =
      numbers.replace(message.substr(0, std::min(message.find('\n'), 4 * max_gist)), "[0]");
  return concat(check, ": ", particulars.replace(first_line, "#").substr(0, max_gist),
                check == "error" ? origin_in(message) : "");
}

bool Cause::explains(const std::string& other_symptom, const FeatureSet& features) const {
  return symptom == other_symptom && std::ranges::includes(features, needs) &&
         common_to(features, lacks).empty();
}

std::string Cause::text() const {
  return needs.empty() ? symptom : concat(symptom, "; needs ", join(needs));
}

}  // namespace shardsim::fuzz
