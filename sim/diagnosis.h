#pragma once

#include <span>

#include "sim/exchange.h"
#include "sim/incident.h"

namespace shardsim::sim {

// Explains why no rank can run, from the exchanges that are stuck, of which there is at least one.
// Of members that disagree, the minority is blamed; in a tie, the side without the lowest rank.
Incident diagnose(std::span<const Exchange* const> stuck);

}  // namespace shardsim::sim
