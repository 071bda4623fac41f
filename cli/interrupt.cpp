#include "cli/interrupt.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "cli/own_files.h"
#include "cli/progress_bar.h"

namespace shardsim::cli {
namespace {

[[noreturn]] void exit_saying(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
  _exit(128 + SIGINT);
}

}  // namespace

void handle_signals() {
  struct sigaction action{};
  if (has_terminal()) {
    action.sa_handler = [](int) { exit_saying("\r\x1b[Kshardsim: interrupted\n"); };
  } else {
    action.sa_handler = [](int) { exit_saying("shardsim: interrupted\n"); };
  }
  sigaction(SIGINT, &action, nullptr);
  // Not SIG_IGN, which the programs that this one starts would inherit.
  action.sa_handler = [](int) {};
  sigaction(SIGPIPE, &action, nullptr);
}

HeldSignals::HeldSignals() {
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);  // As under nohup.
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

bool HeldSignals::has_one() const {
  sigset_t pending;
  sigpending(&pending);
  sigandset(&pending, &pending, &signals);
  return sigisemptyset(&pending) == 0;
}

OnInterrupt::OnInterrupt(const CommonArguments& common, std::function<void()> last_act)
    : results_(common.folder()),
      last_act_(std::move(last_act)),
      watcher_([this](const std::stop_token& stop) { watch(stop); }) {}

void OnInterrupt::watch(const std::stop_token& stop) const {
  const timespec interval{.tv_nsec = 20'000'000};
  while (!stop.stop_requested()) {
    const int signal = sigtimedwait(&held_.signals, nullptr, &interval);
    if (signal < 0) continue;
    // From here on, a second signal ends the process at once.
    pthread_sigmask(SIG_UNBLOCK, &held_.signals, nullptr);
    try {
      last_act_();
      settle_claims(results_);
    } catch (const std::exception& error) {
      std::cerr << "shardsim: " << error.what() << "\n";
    }
    raise(signal);
  }
}

Scratch::Scratch() {
  setenv("TMPDIR", folder_.path().c_str(), 1);  // NOLINT(concurrency-mt-unsafe): the only thread.
}

void Scratch::remove() const {
  // Workers may still be adding to it.
  std::error_code error;
  for (int tries = 0; tries < 10 && std::filesystem::exists(folder_.path(), error); ++tries) {
    std::filesystem::remove_all(folder_.path(), error);
  }
}

}  // namespace shardsim::cli
