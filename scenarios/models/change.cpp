#include "scenarios/models/change.h"

#include <algorithm>

#include "scenarios/models/lora_spec.h"
#include "support/text.h"

namespace shardsim::models {

Weights Plan::values() const {
  Weights all(origins.size());
  for (size_t i = 0; i < origins.size(); ++i) {
    if (origins[i].values) all[i] = origins[i].values();
  }
  return all;
}

Planner::Planner(const ModelSpec& model, std::string_view operation, formats::Location location,
                 Random random)
    : before(model),
      old_position(parameters_of(model)),
      plan{model},
      operation_(operation),
      location_(std::move(location)),
      random_(random) {
  keep_by_name();
}

CausalLmSpec& Planner::language_model() {
  auto* lm = std::get_if<CausalLmSpec>(&plan.after);
  if (lm == nullptr) {
    fail(concat("'", operation_, "' needs a causal_lm, and this model is a probe"));
  }
  return *lm;
}

void Planner::keep_by_name() {
  plan.origins.clear();
  for (const ParameterSpec& parameter : parameters_of(plan.after)) {
    const int from = old_position(parameter.name);
    plan.origins.push_back({.from = from, .in_place = from >= 0});
  }
}

void Planner::set_trainable(const std::string& name, bool trainable) {
  const auto is_meant = [path = own_spelling(name)](const std::string& it) {
    return is_within(it, path);
  };
  bool found = false;
  for (ParameterSpec& parameter : parameters_of(plan.after)) {
    if (std::ranges::none_of(parameter.names(), is_meant)) continue;
    found = true;
    parameter.trainable = trainable;
    parameter.frozen_by_lora = false;
  }
  if (!found) fail_unknown(name, "parameter or module");
}

std::function<std::vector<float>()> Planner::seeded(const ParameterSpec& parameter, int64_t numel,
                                                    const Draw& draw) const {
  return [numel, draw, dtype = parameter.dtype, start = random_.fork(parameter.name)] {
    Random random = start;
    std::vector<float> values(numel);
    for (float& value : values) value = round_to(dtype, static_cast<float>(draw(random)));
    return values;
  };
}

std::string Planner::own_spelling(const std::string& name) const {
  return std::holds_alternative<CausalLmSpec>(before) ? without_peft_wrappers(name) : name;
}

void Planner::fail_unknown(const std::string& name, std::string_view kind) const {
  formats::Names known;
  for (const ParameterSpec& parameter : parameters_of(before)) {
    known.emplace_back(parameter.name);
  }
  fail(concat("the model has no ", kind, " '", name, "' at this point; the nearest is '",
              nearest(name, known), "'"));
}

void Planner::fail(const std::string& cause) const {
  throw formats::InputError(location_, cause);
}

}  // namespace shardsim::models
