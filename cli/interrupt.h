#pragma once

#include <csignal>
#include <functional>
#include <thread>

#include "cli/command.h"
#include "support/temporary_folder.h"

namespace shardsim::cli {

// Makes Ctrl-C end the process at once, with exit code 130. Nothing needs unwinding: ranks are
// threads, and files get their names only when they are whole. A closed pipe does not end it.
void handle_signals();

// Keeps SIGINT, SIGTERM and SIGHUP waiting while it lives, so that destructors run before they take
// effect.
struct HeldSignals {
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { pthread_sigmask(SIG_UNBLOCK, &signals, nullptr); }

  bool has_one() const;

  sigset_t signals{};
};

// While it lives, those signals end the process only after `last_act`, which runs on a
// thread of its own. Create it before any other thread.
class OnInterrupt {
 public:
  OnInterrupt(const CommonArguments& common, std::function<void()> last_act);

 private:
  void watch(const std::stop_token& stop) const;

  std::filesystem::path results_;
  std::function<void()> last_act_;
  HeldSignals held_;
  std::jthread watcher_;
};

// Becomes the TMPDIR of this process and its workers. Create it before any other thread.
class Scratch {
 public:
  Scratch();

  // For an end that runs no destructor.
  void remove() const;

 private:
  TemporaryFolder folder_;
};

}  // namespace shardsim::cli
