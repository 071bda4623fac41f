#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <future>
#include <mutex>
#include <vector>

namespace shardsim {

// consume(i, compute(i)) for each i below `count`. Up to `jobs` threads compute at once, but
// results are consumed one at a time and in order, so the outcome does not depend on `jobs`.
template <typename Compute, typename Consume>
void ordered_loop(int64_t count, int jobs, const Compute& compute, const Consume& consume) {
  std::atomic<int64_t> claimed = 0;
  std::mutex mutex;
  std::condition_variable advanced;
  int64_t consumed = 0;
  bool failed = false;

  const auto work = [&] {
    try {
      for (int64_t i = claimed++; i < count; i = claimed++) {
        const auto result = compute(i);
        std::unique_lock lock(mutex);
        advanced.wait(lock, [&] { return consumed == i || failed; });
        if (failed) return;
        consume(i, result);
        ++consumed;
        advanced.notify_all();
      }
    } catch (...) {
      const std::scoped_lock lock(mutex);
      failed = true;
      advanced.notify_all();
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < std::min<int64_t>(jobs, count); ++i) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace shardsim
