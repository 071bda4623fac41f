#pragma once

#include <functional>
#include <span>

#include "sim/exchange.h"
#include "sim/incident.h"

namespace shardsim::sim {

// Explains why no rank can run, from the exchanges that are stuck, of which there is at least one.
// Of members that disagree, the minority is blamed. Of those that are absent, the ones that are not
// themselves waiting for others. Where that decides nothing, the `strays` of find_strays() are.
Incident diagnose(std::span<const Exchange* const> stuck,
                  const std::function<bool(int)>& is_waiting, std::span<const int> strays);

}  // namespace shardsim::sim
