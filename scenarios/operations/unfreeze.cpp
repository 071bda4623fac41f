#include "scenarios/operation_kind.h"

namespace shardsim::scenarios {

OperationKind unfreeze_operation() {
  return {.name = "unfreeze",
          .about = "Parameters or modules",
          .argument = name_list(),
          .parse = [](const ProgramItem& item) {
            return Operation{.change = [names = item.argument](models::Planner& planner) {
              for (const Json& name : names) planner.set_trainable(name, true);
            }};
          }};
}

}  // namespace shardsim::scenarios
