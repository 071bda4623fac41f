#pragma once

#include "harness/targets/mpi/backend.h"

namespace shardsim::harness::validation {

// Is this process's rank in each job that the controller launches, until it is dismissed. What a
// rank throws goes to the controller; anything else is thrown, and the whole job must then end.
void serve(const Backend& backend);

}  // namespace shardsim::harness::validation
