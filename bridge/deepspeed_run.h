// A scenario on DeepSpeed, from the choice of ranks to the report.
#pragma once

#include <vector>

#include "bridge/host.h"
#include "scenarios/runner.h"

namespace shardsim::bridge {

struct Reach {
  std::vector<int> ranks;  // Those that really run, beside rank 0. Empty for as many as fit.
  bool errors_only = false;
};

// Empty if all of them run. Throws InputError if `asked` has one that the job does not.
std::vector<int> named_ranks(std::vector<int> asked, int dp);

// The note for a run in which only these ranks were real.
std::string stand_in_note(std::span<const int> real_ranks, int dp);

// Builds an engine with the configuration, on one rank. Throws InputError if DeepSpeed refuses it.
void require_accepted(Host& host, scenarios::TrainingConfig training);

// Throws InputError if a rank that `reach` or a fault names cannot run.
scenarios::Report run_on_deepspeed(Host& host, const scenarios::Scenario& scenario,
                                   const Reach& reach, scenarios::RunOptions options);

}  // namespace shardsim::bridge
