#include "property_tests/shrinker.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "property_tests/script_case.h"
#include "scenarios/deepspeed_writer.h"
#include "scenarios/operation_kind.h"
#include "scenarios/scenario.h"
#include "support/formats/document.h"

namespace shardsim::fuzz {

namespace {

using Json = nlohmann::ordered_json;

// A name such as 007 or 1.10 is not the number that it looks like.
void keep_names(const formats::Value& value, Json& json, bool is_name = false) {
  is_name = is_name || value.key() == "name" || value.key() == "reads";
  if (value.is_scalar() && is_name) json = value.text();
  if (value.is_list()) {
    for (size_t i = 0; i < json.size(); ++i) keep_names(value.items()[i], json[i]);
  }
  if (!value.is_map()) return;
  for (const formats::Value& entry : value.entries()) {
    // Among a layer's parameters a list is a shape, and anything else names a tie.
    const bool is_parameter = value.key() == "params";
    if (!is_parameter || entry.is_scalar()) keep_names(entry, json[entry.key()], is_parameter);
  }
}

// Such a model is itself at fault, and fails with the same words as a target whose leaves are
// broken.
bool differs_by_rank_outside_a_leaf(const Json& parent) {
  return std::ranges::any_of(parent.value("layers", Json::array()), [](const Json& layer) {
    return layer.contains("/when/ranks"_json_pointer) ||
           (layer.value("leaf", Json()) != true && differs_by_rank_outside_a_leaf(layer));
  });
}

bool puts_the_model_at_fault(const Json& before, const Json& after) {
  return differs_by_rank_outside_a_leaf(after.value("model", Json::object())) &&
         !differs_by_rank_outside_a_leaf(before.at("model"));
}

}  // namespace

Failure shrink(Failure failure, const std::function<Trial(const Json&)>& run,
               std::chrono::duration<double> limit) {
  const auto start = std::chrono::steady_clock::now();
  const std::string symptom = failure.trial.symptom();
  const auto is_alike = [&](const Trial& trial) {
    return trial.verdict == harness::Verdict::fail && trial.symptom() == symptom;
  };
  failure.reproduces = is_alike(run(failure.scenario));
  if (!failure.reproduces) return failure;

  std::vector<Simplification> edits = simplifications(failure.scenario);
  // Goes round and round, and after a success tries the same place again: what failed before it
  // will mostly fail again.
  for (size_t next = 0, refused = 0; refused < edits.size();) {
    if (std::chrono::steady_clock::now() - start > limit) return failure;
    next %= edits.size();
    Json simpler = failure.scenario;
    edits[next](simpler);
    Trial trial = puts_the_model_at_fault(failure.scenario, simpler) ? Trial() : run(simpler);
    if (is_alike(trial)) {
      failure = {std::move(simpler), std::move(trial)};
      const size_t before = std::exchange(edits, simplifications(failure.scenario)).size();
      next -= std::min(next, before - std::min(before, edits.size()));
      refused = 0;
    } else {
      ++next;
      ++refused;
    }
  }
  failure.is_minimal = true;
  return failure;
}

Json self_contained(const std::string& file) {
  const formats::Value document = formats::read_document(file);
  Json json = formats::to_json(document);
  for (const char* key : {"deepspeed", "torch", "hazard"})
    json.erase(key);  // About this very scenario.
  if (is_script_case(json)) return json;
  keep_names(document.at("model"), json["model"]);
  const auto anchor = [](const formats::Value* path, Json& parent) {
    if (path != nullptr && path->is_scalar()) {
      parent[path->key()] = std::filesystem::absolute(path->existing_path());
    }
  };
  if (const formats::Value* config = document.find("config");
      config != nullptr && config->is_scalar()) {
    const scenarios::Scenario parsed = scenarios::parse_scenario(document);
    json.erase("auto");
    json.update(scenario_keys(parsed.training(parsed.job)));
    if (parsed.job.sharded_init) json["model"]["sharded_init"] = true;
  }
  anchor(document.at("model").find("path"), json["model"]);
  anchor(document.at("model").find("config"), json["model"]);
  if (const formats::Value* data = document.find("data")) {
    anchor(data->find("tokens"), json["data"]);
  }
  json["program"].clear();
  for (const formats::Value& item : document.at("program").items()) {
    const scenarios::OperationKind& kind = scenarios::kind_of(item);
    json["program"].push_back({{kind.name, kind.argument.read(item.entries()[0])}});
  }
  return json;
}

}  // namespace shardsim::fuzz
