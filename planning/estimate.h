// What a steady step of the full-size job takes, by the engine's own layout and fetch policy.
#pragma once

#include <array>
#include <vector>

#include "planning/full_size_job.h"
#include "sim/memory_usage.h"
#include "sim/traffic.h"

namespace shardsim::planning {

struct Estimate {
  // On each rank. The kinds of state are exact, as is the most that is gathered at once. The
  // communication buffers are an upper bound.
  sim::MemoryUsage memory;
  int64_t persistent_bytes = 0;  // Of what is gathered, the part that stays so.
  sim::Traffic traffic;
  // By position in the model's list.
  std::vector<bool> persistent;
  std::vector<bool> gets_gradient;
};

// Throws InputError if the traffic is too large to count.
Estimate estimate(const FullSizeJob& job);

inline constexpr auto places = std::to_array<std::string_view>({"device", "host", "nvme"});

// On each rank, for each of those.
using Placement = std::array<sim::MemoryUsage, places.size()>;

// Where DeepSpeed keeps a job's state, and how much of it. It holds more than our engine does.
Placement place_memory(const FullSizeJob& job, const Estimate& estimate);

}  // namespace shardsim::planning
