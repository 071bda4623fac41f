// `resume`, for a script: a job that was killed and started again goes on as if it had not been.
#pragma once

#include "harness/targets/python/script_job.h"

namespace shardsim::harness::python {

// `saved` is the number of steps before the save, after which the undisturbed job stood still while
// the restarted one ran.
void check_resumed(const ScriptJob::History& undisturbed, int64_t saved,
                   const ScriptJob::History& restarted, Results& results);

}  // namespace shardsim::harness::python
