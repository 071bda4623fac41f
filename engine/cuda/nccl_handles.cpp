#include "engine/cuda/nccl_handles.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace shardsim::cuda {
namespace {

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

// NCCL may write it from a thread of its own, after the call has returned.
ncclComm_t handle_in(ncclComm_t& slot) {
  return std::atomic_ref(slot).load();
}

bool finalise(ncclComm_t communicator) {
  constexpr int max_polls = 10'000;
  ncclCommFinalize(communicator);
  for (int polls = 0; polls < max_polls && state_of(communicator) == ncclInProgress; ++polls) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return state_of(communicator) == ncclSuccess;
}

}  // namespace

ncclResult_t state_of(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t status = ncclCommGetAsyncError(communicator, &state);
  return status != ncclSuccess ? status : state;
}

ncclResult_t NcclHandles::init(int ranks, const ncclUniqueId& id, int rank) {
  ncclConfig_t config = non_blocking();
  return ncclCommInitRankConfig(&slots_.emplace_back(), ranks, id, rank, &config);
}

ncclResult_t NcclHandles::split(ncclComm_t parent, int color, int key) {
  ncclConfig_t config = non_blocking();
  return ncclCommSplit(parent, color, key, &slots_.emplace_back(), &config);
}

ncclComm_t NcclHandles::newest() {
  return handle_in(slots_.back());
}

void NcclHandles::destroy() {
  for (; !slots_.empty() && finalise(slots_.back()); slots_.pop_back()) {
    ncclCommDestroy(slots_.back());
  }
  abort();
}

// An abort waits for all of the GPU's kernels, and ends only its own communicator's. So they must
// be aborted as a group, and one with a call in progress last, since its abort joins that call.
void NcclHandles::abort() noexcept {
  std::vector<ncclComm_t> open;
  for (ncclComm_t& slot : slots_) {
    if (handle_in(slot) != nullptr) open.push_back(slot);
  }
  if (open.empty()) return;
  std::ranges::partition(open, [](ncclComm_t each) { return state_of(each) != ncclInProgress; });
  ncclGroupStart();
  for (ncclComm_t each : open) ncclCommAbort(each);
  ncclGroupEnd();
  slots_.clear();
}

}  // namespace shardsim::cuda
