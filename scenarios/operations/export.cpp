#include "scenarios/operation_kind.h"

namespace shardsim::scenarios {

OperationKind export_operation() {
  return {.name = "export",
          .about = "Writes OUT/NAME/",
          .argument = file_name("a folder's name", {"m"}),
          .parse = [](const ProgramItem& item) {
            return Operation{.kind = Operation::Kind::export_model, .name = item.argument};
          }};
}

}  // namespace shardsim::scenarios
