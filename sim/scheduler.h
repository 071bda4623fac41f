#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <queue>
#include <span>
#include <thread>
#include <vector>

#include "sim/fiber.h"

namespace shardsim::sim {

// A fiber for each rank, of which at most `jobs` run at a time. A rank runs until it blocks or
// ends, and then the lowest rank that is ready has its turn.
class Scheduler {
 public:
  // Unless `running` is empty, only those ranks get a fiber and a task. Throws std::system_error
  // if the system refuses that many threads. The pool is borrowed.
  Scheduler(int ranks, int jobs, std::span<const int> running, FiberPool& pool);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  // No rank may be blocked.
  ~Scheduler();

  // Makes every rank ready to run task(rank). The task must not throw, and no rank may be blocked.
  void start(std::function<void(int)> task);
  // Runs ranks, as one of the jobs, until none can run. Returns those that are blocked.
  std::vector<int> settle();

  // Called by `rank` itself. It stays ready if it was woken since it last blocked.
  void block(int rank) { turns_[rank].fiber->yield(); }
  void wake(std::span<const int> ranks);

 private:
  struct Turn {
    std::unique_ptr<Fiber> fiber;
    bool blocked = false;
    bool woken_early = false;
  };

  // Runs ranks until that holds, and sleeps while none is ready.
  template <typename Condition>
  void work_until(const Condition& is_done);
  void stop();

  FiberPool& pool_;
  std::vector<Turn> turns_;
  std::vector<std::thread> helpers_;  // The other jobs.
  std::function<void(int)> task_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::priority_queue<int, std::vector<int>, std::greater<>> ready_;
  int running_ = 0;
  bool is_stopping_ = false;
};

}  // namespace shardsim::sim
