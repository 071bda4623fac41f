#include "sim/scheduler.h"

#include <sys/prctl.h>

#include <algorithm>
#include <bit>
#include <ranges>
#include <system_error>
#include <utility>

#include "support/text.h"

namespace shardsim::sim {
namespace {

// Linux 6.17 and later size a process's futex table by its cores, so with thousands of sleeping
// threads each wake-up would walk a long chain. Older kernels refuse the call, and do not need it.
void widen_futex_table(int threads) {
  constexpr int futex_hash = 78;
  constexpr unsigned long set_slots = 1;
  if (threads > 256) prctl(futex_hash, set_slots, std::bit_ceil(2UL * threads), 0UL, 0UL);
}

}  // namespace

template <typename Condition>
void Scheduler::work_until(const Condition& is_done) {
  std::unique_lock lock(mutex_);
  while (!is_done()) {
    if (ready_.empty()) {
      changed_.wait(lock);
      continue;
    }
    const int rank = ready_.top();
    ready_.pop();
    ++running_;
    Turn& turn = turns_[rank];
    lock.unlock();
    turn.fiber->resume();
    lock.lock();
    if (!turn.fiber->has_returned()) {
      turn.blocked = !std::exchange(turn.woken_early, false);
      if (!turn.blocked) ready_.push(rank);
    }
    if (--running_ == 0 && ready_.empty()) changed_.notify_all();
  }
}

Scheduler::Scheduler(int ranks, int jobs, std::span<const int> running, FiberPool& pool)
    : pool_(pool), turns_(ranks) {
  widen_futex_table(ranks);
  int started = 0;
  try {
    for (int rank = 0; rank < ranks; ++rank) {
      if (!running.empty() && !std::ranges::binary_search(running, rank)) continue;
      turns_[rank].fiber = pool.take();
      ++started;
    }
    for (int job = 1; job < std::min(jobs, started); ++job)
      helpers_.emplace_back([this] { work_until([&] { return is_stopping_; }); });
  } catch (const std::system_error& error) {
    stop();
    throw std::system_error(
        error.code(), concat("each of the ", ranks, " ranks needs a thread, and only ", started,
                             " could be started (see ulimit -u and ulimit -v)"));
  }
}

Scheduler::~Scheduler() {
  stop();
}

void Scheduler::start(std::function<void(int)> task) {
  const std::scoped_lock lock(mutex_);
  task_ = std::move(task);
  for (int rank = 0; rank < std::ssize(turns_); ++rank) {
    if (!turns_[rank].fiber) continue;
    turns_[rank].fiber->assign([this, rank] { task_(rank); });
    ready_.push(rank);
  }
  changed_.notify_all();
}

std::vector<int> Scheduler::settle() {
  work_until([&] { return running_ == 0 && ready_.empty(); });
  std::vector<int> blocked;
  for (int rank = 0; rank < std::ssize(turns_); ++rank) {
    if (turns_[rank].blocked) blocked.push_back(rank);
  }
  return blocked;
}

void Scheduler::wake(std::span<const int> ranks) {
  const std::scoped_lock lock(mutex_);
  for (const int rank : ranks) {
    if (std::exchange(turns_[rank].blocked, false)) {
      ready_.push(rank);
    } else {
      turns_[rank].woken_early = true;
    }
  }
  if (!ranks.empty()) changed_.notify_all();
}

void Scheduler::stop() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
  // Each thread that ends is waited for, since an exit takes a spin lock in OpenMP. The first ranks
  // go last, so that a smaller job gets the fibers that were in use most recently.
  for (Turn& turn : std::views::reverse(turns_)) {
    if (turn.fiber) pool_.give_back(std::move(turn.fiber));
  }
}

}  // namespace shardsim::sim
