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

// While it lives, SIGINT, SIGTERM and SIGHUP end the process only after `last_act`, which runs on a
// thread of its own. Create it before any other thread.
class OnInterrupt {
 public:
  OnInterrupt(const CommonArguments& common, std::function<void()> last_act);
  OnInterrupt(const OnInterrupt&) = delete;
  OnInterrupt& operator=(const OnInterrupt&) = delete;
  ~OnInterrupt();

 private:
  void watch(const std::stop_token& stop) const;

  std::filesystem::path results_;
  std::function<void()> last_act_;
  sigset_t signals_{};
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
