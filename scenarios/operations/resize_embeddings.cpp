#include "scenarios/operation_kind.h"

namespace shardsim::scenarios {
namespace {

void plan_resize(int64_t vocabulary, models::Planner& planner) {
  models::CausalLmSpec& lm = planner.language_model();
  if (lm.modules.front().adapter || lm.modules.back().adapter) {
    planner.fail(
        "the embedding or the head has an adapter; resize before 'add_lora', or after "
        "'merge_lora'");
  }
  const int64_t added_numel = std::max<int64_t>(vocabulary - lm.vocabulary, 0) * lm.hidden;
  for (const int position : set_vocabulary(lm, vocabulary)) {
    const models::ParameterSpec& parameter = lm.parameters[position];
    planner.plan.origins[position].action = models::Origin::Action::resize;
    planner.plan.origins[position].values = planner.seeded(
        parameter, added_numel,
        [range = lm.initializer_range](Random& random) { return range * random.normal(); });
  }
}

}  // namespace

OperationKind resize_embeddings_operation() {
  return {
      .name = "resize_embeddings",
      .about = "The new vocabulary",
      .argument = integer({1, models::CausalLmSpec::max_width}, {2, 16}),
      .parse =
          [](const ProgramItem& item) {
            return Operation{.change = std::bind_front(plan_resize, item.argument.get<int64_t>())};
          },
      .weight =
          [](const Sampler& it) { return it.is_language_model && !it.now.has_adapters ? 1 : 0; }};
}

}  // namespace shardsim::scenarios
