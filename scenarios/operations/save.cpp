#include "scenarios/operation_kind.h"

namespace shardsim::scenarios {

OperationKind save_operation() {
  return {.name = "save",
          .about = "Checkpoints under this tag",
          .argument = file_name("a tag", {"a", "b"}),
          .parse = [](const ProgramItem& item) {
            return Operation{.kind = Operation::Kind::save, .name = item.argument};
          }};
}

}  // namespace shardsim::scenarios
