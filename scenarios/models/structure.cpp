#include <nlohmann/json.hpp>

#include "scenarios/models/change.h"
#include "scenarios/models/lora_spec.h"
#include "support/formats/document.h"

namespace shardsim::models {
namespace {

using Json = nlohmann::ordered_json;

constexpr auto flags = std::to_array<std::pair<const char*, bool ParameterSpec::*>>(
    {{"trainable", &ParameterSpec::trainable},

     {"frozen_by_lora", &ParameterSpec::frozen_by_lora}});

}  // namespace

std::string structure_of(const ModelSpec& spec) {
  Json json = Json::object();
  if (const auto* lm = std::get_if<CausalLmSpec>(&spec)) {
    json["vocabulary"] = lm->vocabulary;
    json["tied"] = lm->tied();
    if (lm->padding_token) json["padding_token"] = *lm->padding_token;
    if (lm->lora) json["lora"] = Json::parse(lm->lora->json);
  }
  for (const auto& [key, flag] : flags) {
    Json& names = json[key] = Json::array();
    for (const ParameterSpec& parameter : parameters_of(spec)) {
      if (parameter.*flag) names.push_back(parameter.name);
    }
  }
  return json.dump();
}

ModelSpec with_structure(ModelSpec original, const formats::Value& structure) {
  if (auto* lm = std::get_if<CausalLmSpec>(&original)) {
    set_vocabulary(*lm, structure.at("vocabulary").integer(1, CausalLmSpec::max_width));
    if (structure.find("padding_token") == nullptr) lm->padding_token.reset();
    if (!structure.at("tied").boolean()) untie_head(*lm);
    if (const formats::Value* lora = structure.find("lora")) {
      attach_lora(*lm, parse_lora_config(*lora, /*written_by_hand=*/false));
    }
  }
  std::vector<ParameterSpec>& parameters = parameters_of(original);
  const Positions position_of(parameters);
  for (const auto& [key, flag] : flags) {
    for (ParameterSpec& parameter : parameters) parameter.*flag = false;
    for (const formats::Value& name : structure.at(key).items()) {
      if (position_of(name.text()) < 0) name.fail_expecting("one of the model's parameters");
      parameters[position_of(name.text())].*flag = true;
    }
  }
  return original;
}

}  // namespace shardsim::models
