// `validate` on DeepSpeed or FSDP2, whose real side runs over Gloo.
#pragma once

#include "cli/commands.h"

namespace shardsim::cli {

bool is_for_framework(const CommonArguments& common, const ValidateArguments& arguments);

// Throws InputError.
ExitCode validate_on_framework(const CommonArguments& common, const ValidateArguments& arguments);

}  // namespace shardsim::cli
