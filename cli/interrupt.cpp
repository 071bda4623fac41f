#include "cli/interrupt.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

#include "cli/progress_bar.h"

namespace shardsim::cli {
namespace {

[[noreturn]] void exit_saying(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
  _exit(128 + SIGINT);
}

sigset_t endings() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

void mask_endings(int how) {
  const sigset_t signals = endings();
  pthread_sigmask(how, &signals, nullptr);
}

}  // namespace

void exit_on_interrupt() {
  struct sigaction action{};
  if (has_terminal()) {
    action.sa_handler = [](int) { exit_saying("\r\x1b[Kshardsim: interrupted\n"); };
  } else {
    action.sa_handler = [](int) { exit_saying("shardsim: interrupted\n"); };
  }
  sigaction(SIGINT, &action, nullptr);
}

Scratch::Scratch() {
  setenv("TMPDIR", folder_.path().c_str(), 1);  // NOLINT(concurrency-mt-unsafe): the only thread.
  mask_endings(SIG_BLOCK);
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

Scratch::~Scratch() {
  mask_endings(SIG_UNBLOCK);
}

void Scratch::watch(const std::stop_token& stop) const {
  const sigset_t signals = endings();
  const timespec interval{.tv_nsec = 50'000'000};
  while (!stop.stop_requested()) {
    const int signal = sigtimedwait(&signals, nullptr, &interval);
    if (signal < 0) continue;
    // Workers may still be adding to it.
    std::error_code error;
    for (int tries = 0; tries < 10 && std::filesystem::exists(folder_.path(), error); ++tries) {
      std::filesystem::remove_all(folder_.path(), error);
    }
    mask_endings(SIG_UNBLOCK);
    raise(signal);
  }
}

}  // namespace shardsim::cli
