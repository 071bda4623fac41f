// Hints to Linux's scheduler, for threads that take turns. They change no result, so one that the
// system refuses is left out.
#pragma once

#include <pthread.h>
#include <sched.h>

namespace shardsim::sim {

// Left alone, the kernel wakes a thread on another core, because the waker's still looks busy. The
// one then falls idle, and the other queues the thread or starts it with cold caches.
class Cores {
 public:
  Cores() : is_known_(sched_getaffinity(0, sizeof allowed_, &allowed_) == 0) {}

  // Before a thread wakes its successor, and goes to sleep.
  void bequeath_mine(pthread_t successor) const {
    const int core = sched_getcpu();
    if (!is_known_ || core < 0) return;
    cpu_set_t mine;
    CPU_ZERO(&mine);
    CPU_SET(core, &mine);
    pthread_setaffinity_np(successor, sizeof mine, &mine);
  }

  // Once the successor runs, so that a long turn can still move to a core that is free.
  void allow_all() const {
    if (is_known_) sched_setaffinity(0, sizeof allowed_, &allowed_);
  }

  // This thread will not take the core from the one that wakes it.
  static void never_preempt() {
    const sched_param priority{};
    if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);
  }

 private:
  cpu_set_t allowed_{};
  bool is_known_;
};

}  // namespace shardsim::sim
