// Hints to Linux's scheduler, for threads that take turns. They change no result, so one that the
// system refuses is left out.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <bitset>
#include <optional>

namespace shardsim::sim {

// Left alone, the kernel wakes a thread on another core, because the waker's still looks busy. The
// one then falls idle, and the other queues the thread or starts it with cold caches.
class Cores {
 public:
  Cores() : is_known_(sched_getaffinity(0, sizeof allowed_, &allowed_) == 0) {}

  // The caller's core, for its successor, unless another turn has it. Two lines of succession that
  // met on one core would otherwise stay there. These two need the caller's lock.
  std::optional<int> claim_mine() {
    const int core = sched_getcpu();
    if (!is_known_ || core < 0 || core >= CPU_SETSIZE || claimed_[core]) return std::nullopt;
    claimed_[core] = true;
    return core;
  }
  void release(std::optional<int> core) {
    if (core) claimed_[*core] = false;
  }

  // Before the successor is woken.
  static void bequeath(std::optional<int> core, pthread_t successor) {
    if (!core) return;
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(*core, &only);
    pthread_setaffinity_np(successor, sizeof only, &only);
  }

  // Once the successor runs, so that a long turn can still move to a core that is free.
  void allow_all() const { sched_setaffinity(0, sizeof allowed_, &allowed_); }

  // This thread will not take the core from the one that wakes it.
  static void never_preempt() {
    const sched_param priority{};
    if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);
  }

 private:
  cpu_set_t allowed_{};
  bool is_known_;
  std::bitset<CPU_SETSIZE> claimed_;
};

}  // namespace shardsim::sim
