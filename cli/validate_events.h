// The results of `validate` are formed in one process and may be shown by another, so they travel
// as event, which is JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "harness/targets/mpi/session.h"

namespace shardsim::cli {

using ValidateEvent = nlohmann::ordered_json;

ValidateEvent start_event(int processes);
ValidateEvent event_of(const harness::validation::Source& source,
                       harness::validation::Validation validation, double seconds);
ValidateEvent event_of(const harness::validation::JobEnd& ending);

// For the process that started mpirun. Thread-safe.
void relay(const ValidateEvent& event);
// Nothing for a line of other output.
std::optional<ValidateEvent> parse_relayed(std::string line);

}  // namespace shardsim::cli
