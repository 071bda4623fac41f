// Where DeepSpeed keeps a job's state, and how much of it. It holds more than our engine does.
#pragma once

#include <array>
#include <string_view>

#include "planning/estimate.h"

namespace shardsim::planning {

inline constexpr auto places = std::to_array<std::string_view>({"device", "host", "nvme"});

// On each rank, for each of those.
using Placement = std::array<sim::MemoryUsage, places.size()>;

Placement place_memory(const FullSizeJob& job, const Estimate& estimate);

}  // namespace shardsim::planning
