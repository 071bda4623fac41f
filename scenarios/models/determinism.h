#pragma once

namespace shardsim::models {

// Makes a GPU give the same bits for the same operators, as the checks need. Call it before the
// process has other threads or has used the GPU.
void compute_deterministically();

}  // namespace shardsim::models
