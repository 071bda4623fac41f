// For tests only: a double of NCCL, which a test links in its place. It ends the process at a call
// that breaks a documented rule, and hangs where NCCL would.
#pragma once

#include <nccl.h>

namespace shardsim::doubles {

// From now on, this process's communicators report it as an asynchronous error.
void break_network(ncclResult_t error);

// Those that have been neither destroyed nor aborted.
int open_communicators();

}  // namespace shardsim::doubles
