// `validate` on DeepSpeed or FSDP2, whose real side runs over Gloo or NCCL.
#pragma once

#include "cli/commands.h"

namespace shardsim::cli {

bool is_for_framework(const CommonArguments& common, const ValidateArguments& arguments);

// Both throw InputError. The first is for whatever is no script.
void refuse_script_flags(const ValidateArguments& arguments);
ExitCode validate_on_framework(const CommonArguments& common, const ValidateArguments& arguments);

}  // namespace shardsim::cli
