#include "scenarios/operation_kind.h"

namespace shardsim::scenarios {

OperationKind evaluate_operation() {
  return {.name = "evaluate",
          .about = "So many forward passes",
          .argument = integer({0, max_operation_count}, {1, 1}),
          .parse = [](const ProgramItem& item) {
            item.job().require_data(item.argument, item.value.location());
            return Operation{Operation::Kind::evaluate, item.argument};
          }};
}

}  // namespace shardsim::scenarios
