#pragma once

#include "harness/observations/observation.h"
#include "sim/cluster.h"

namespace shardsim::harness {

static_assert(scenarios::max_dp == sim::max_ranks);

// About how much of this process's memory a run takes at its peak.
double estimate_footprint_bytes(const Scenario& scenario, int jobs);

// What this process can still have: the machine's free memory, within its control groups' limits.
double available_memory_bytes();

// The input is sound, and too large for this machine or its limits.
class TooLarge : public formats::InputError {
 public:
  using InputError::InputError;
};

// Throws an InputError that gives both figures and a dp that would fit.
void require_fit(const Scenario& scenario, int jobs, double available_bytes);

}  // namespace shardsim::harness
