#include "scenarios/operation_kind.h"

namespace shardsim::scenarios {

OperationKind train_operation() {
  return {.name = "train",
          .about = "So many optimizer steps",
          .argument = integer({0, max_operation_count}, {1, 2}),
          .parse = [](const ProgramItem& item) {
            const int64_t steps = item.argument;
            item.job().require_data(steps * item.job().config.accumulation_steps,
                                    item.value.location());
            return Operation{Operation::Kind::train, steps};
          }};
}

}  // namespace shardsim::scenarios
