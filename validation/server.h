#pragma once

#include "validation/backend.h"

namespace shardsim::validation {

// Is this process's rank in each job that the conductor launches, until it is dismissed. What a
// rank throws goes to the conductor; anything else is thrown, and the whole job must then end.
void serve(const Backend& backend);

}  // namespace shardsim::validation
