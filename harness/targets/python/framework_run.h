// A scenario on DeepSpeed or FSDP2, from the choice of ranks to the report.
#pragma once

#include "harness/targets/python/fork_server.h"
#include "harness/targets/python/real_ranks.h"
#include "harness/targets/scenario_target.h"

namespace shardsim::harness::python {

// Builds an engine with the configuration, on one rank. Throws InputError if DeepSpeed refuses it.
void require_accepted(ForkServer& server, scenarios::TrainingConfig training);

// Throws InputError if a rank that `selection` or a fault names cannot run.
Report run_on_framework(ForkServer& server, const Scenario& scenario,
                        const RankSelection& selection, RunOptions options);

}  // namespace shardsim::harness::python
