// Which ranks a stop is due to.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "engine/mpi/stop.h"
#include "engine/platform/signature.h"

namespace shardsim::mpi {

// Nothing if all started the same.
std::optional<Stop> find_mismatch(const std::map<int, Signature>& started_by_rank);

// The ranks that one waits for may only be waiting for others. The late ones are at the ends of
// those chains: they have not said whom they wait for. In a cycle, they are the awaited ones.
std::vector<int> find_late(std::span<const int> awaited,
                           const std::map<int, std::vector<int>>& awaited_by_rank);

}  // namespace shardsim::mpi
