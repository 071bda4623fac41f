#include "cli/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <iostream>
#include <mutex>

#include "support/text.h"

namespace shardsim::cli {

bool has_terminal() {
  return isatty(STDERR_FILENO) != 0;
}

ProgressBar::ProgressBar(std::string label, double total_ticks)
    : label_(std::move(label)), total_ticks_(std::max(total_ticks, 1.0)) {
  if (has_terminal()) {
    painter_ = std::jthread([this](const std::stop_token& stop) { draw_until(stop); });
  }
}

void ProgressBar::update(double ticks, std::string label) {
  const std::scoped_lock lock(label_mutex_);
  ticks_ = static_cast<int64_t>(ticks);
  label_ = std::move(label);
}

void ProgressBar::draw_until(const std::stop_token& stop) const {
  using Clock = std::chrono::steady_clock;
  constexpr std::string_view erase_line = "\r\x1b[K";
  const auto start = Clock::now();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any timer;
  do {
    std::cerr << concat(erase_line,
                        line(std::chrono::duration<double>(Clock::now() - start).count()));
  } while (!timer.wait_for(lock, stop, std::chrono::milliseconds(100),
                           [&] { return stop.stop_requested(); }));
  std::cerr << erase_line;
}

std::string ProgressBar::line(double seconds) const {
  constexpr size_t cells = 30;
  const std::scoped_lock lock(label_mutex_);
  const double share = std::min(static_cast<double>(ticks_.load()) / total_ticks_, 1.0);
  const auto filled = static_cast<size_t>(share * cells);
  const std::string text =
      concat("[", std::string(filled, '#'), std::string(cells - filled, '.'), "] ",
             static_cast<int>(100 * share), "%  ", static_cast<int>(seconds), " s  ", label_);
  // A line that wraps cannot be erased.
  winsize window{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  return text.substr(0, window.ws_col > 0 ? window.ws_col - 1 : 79);
}

}  // namespace shardsim::cli
