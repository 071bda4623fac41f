// A scenario on DeepSpeed, from the choice of ranks to the report.
#pragma once

#include <vector>

#include "harness/runner.h"
#include "harness/targets/python/fork_server.h"

namespace shardsim::harness::python {

struct RankSelection {
  std::vector<int> ranks;  // Those that really run, beside rank 0. Empty for as many as fit.
  bool errors_only = false;
};

// Empty if all of them run. Throws InputError if `asked` has one that the job does not.
std::vector<int> named_ranks(std::vector<int> asked, int dp);

// The note for a run in which only these ranks were real.
std::string stand_in_note(std::span<const int> real_ranks, int dp);

// Builds an engine with the configuration, on one rank. Throws InputError if DeepSpeed refuses it.
void require_accepted(ForkServer& host, scenarios::TrainingConfig training);

// Throws InputError if a rank that `reach` or a fault names cannot run.
Report run_on_deepspeed(ForkServer& host, const Scenario& scenario, const RankSelection& reach,
                        RunOptions options);

}  // namespace shardsim::harness::python
