#include "scenarios/models/lora_spec.h"
#include "scenarios/operation_kind.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

void add_merged(models::Planner& planner, std::string name, const models::Origin& origin) {
  const models::ParameterSpec& source = parameters_of(planner.before)[origin.from];
  parameters_of(planner.plan.after)
      .push_back({.name = std::move(name),
                  .shape = source.shape,
                  .dtype = source.dtype,
                  .trainable = source.trainable || source.frozen_by_lora});
  planner.plan.origins.push_back(origin);
}

void plan_merge(models::Planner& planner) {
  using Action = models::Origin::Action;
  models::CausalLmSpec& lm = planner.language_model();
  if (!lm.lora) planner.fail("the model has no adapters to merge");
  const auto& old = std::get<models::CausalLmSpec>(planner.before);
  lm.lora.reset();
  lm.parameters.clear();
  planner.plan.origins.clear();
  for (int index = 0; index < std::ssize(old.modules); ++index) {
    const models::LmModule& module = old.modules[index];
    const bool has_lora_bias = module.adapter && module.adapter->bias >= 0;
    if (has_lora_bias && module.bias < 0) {
      planner.fail(concat("'", module.path, "' has no bias to merge its 'lora_bias' into"));
    }
    // Merged into a tied weight, an adapter would also change the module at its other end.
    const models::LmModule& embedding = old.modules.front();
    const bool shared = index > 0 && module.weight == embedding.weight;
    if (shared && !module.adapter && !embedding.adapter) {
      lm.parameters.front().aliases = {module.path + ".weight"};
      continue;
    }
    add_merged(planner, module.path + ".weight",
               {module.weight, !shared, module.adapter ? Action::merge : Action::none, {}, index});
    if (module.bias >= 0) {
      add_merged(planner, module.path + ".bias",
                 {module.bias, true, has_lora_bias ? Action::merge : Action::none, {}, index});
    }
  }
  link_modules(lm);
}

Argument merge_argument() {
  Argument argument = nothing();
  argument.draw = [](Sampler& sampler) {
    sampler.now = {sampler.now.dp, sampler.now.step};
    return Json::object();
  };
  return argument;
}

}  // namespace

OperationKind merge_lora_operation() {
  return {
      .name = "merge_lora",
      .about = "Takes the adapters into their weights",
      .argument = merge_argument(),
      .parse = [](const ProgramItem&) { return Operation{.change = plan_merge}; },
      .weight =
          [](const Sampler& it) { return it.is_language_model && it.now.has_adapters ? 5 : 0; }};
}

}  // namespace shardsim::scenarios
