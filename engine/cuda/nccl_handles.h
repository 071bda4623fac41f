#pragma once

#include <nccl.h>

#include <deque>

namespace shardsim::cuda {

// The state of a communicator's last call, or the error that has come since.
ncclResult_t state_of(ncclComm_t communicator);

// One rank's communicators. They are non-blocking, because only those can be aborted safely. So any
// call may return ncclInProgress, and must be polled to its end before the next.
class NcclHandles {
 public:
  NcclHandles() = default;
  NcclHandles(const NcclHandles&) = delete;
  NcclHandles& operator=(const NcclHandles&) = delete;
  ~NcclHandles() { abort(); }

  // These begin to make one.
  ncclResult_t init(int ranks, const ncclUniqueId& id, int rank);
  ncclResult_t split(ncclComm_t parent, int color, int key);
  // Null until NCCL has come that far.
  ncclComm_t newest();

  // For when nothing is in flight. Any that does not end in good time is aborted.
  void destroy();
  // Makes no call of CUDA before NCCL has told its kernels to end.
  void abort() noexcept;

 private:
  std::deque<ncclComm_t> slots_;
};

}  // namespace shardsim::cuda
