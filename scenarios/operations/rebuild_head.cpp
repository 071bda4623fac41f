#include "scenarios/operation_kind.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

void plan_new_head(models::Planner& planner) {
  models::CausalLmSpec& lm = planner.language_model();
  const models::LmModule head = lm.modules.back();
  if (head.adapter || head.weight != planner.old_position(concat(models::head_path, ".weight"))) {
    planner.fail("LoRA has wrapped the head; rebuild it before 'add_lora', or after 'merge_lora'");
  }
  untie_head(lm);
  planner.keep_by_name();
  const int position = lm.modules.back().weight;
  planner.plan.origins[position] = {.from = head.weight};
  lm.parameters[position].trainable = true;
  lm.parameters[position].in_adapter = false;
}

}  // namespace

OperationKind rebuild_head_operation() {
  return {
      .name = "rebuild_head",
      .about = "Replaces the head with an untied copy",
      .argument = nothing(),
      .parse = [](const ProgramItem&) { return Operation{.change = plan_new_head}; },
      .weight =
          [](const Sampler& it) { return it.is_language_model && !it.now.has_adapters ? 1 : 0; }};
}

}  // namespace shardsim::scenarios
