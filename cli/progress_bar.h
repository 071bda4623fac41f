#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

namespace shardsim::cli {

// Whether standard error is a terminal that can redraw a line.
bool has_terminal();

// A line on standard error that is redrawn while it lives, and then erased. Silent without a
// terminal.
class ProgressBar {
 public:
  ProgressBar(std::string label, double total_ticks);

  // From any thread.
  void tick() { ticks_.fetch_add(1, std::memory_order_relaxed); }

  void update(double ticks, std::string label);

 private:
  void draw_until(const std::stop_token& stop) const;
  std::string line(double seconds) const;

  mutable std::mutex label_mutex_;
  std::string label_;
  double total_ticks_;
  std::atomic<int64_t> ticks_ = 0;
  std::jthread painter_;
};

}  // namespace shardsim::cli
