#include "scenarios/operation_kind.h"

namespace shardsim::scenarios {

OperationKind freeze_operation() {
  return {.name = "freeze",
          .about = "Parameters or modules",
          .argument = name_list(),
          .parse =
              [](const ProgramItem& item) {
                return Operation{.change = [names = item.argument](models::Planner& planner) {
                  for (const Json& name : names) planner.set_trainable(name, false);
                }};
              },
          .weight = [](const Sampler&) { return 1; },
          .opposite = "unfreeze"};
}

}  // namespace shardsim::scenarios
