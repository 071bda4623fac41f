#pragma once

#include <thread>

#include "support/temporary_folder.h"

namespace shardsim::cli {

// Makes Ctrl-C end the process at once, with exit code 130. Nothing needs unwinding: ranks are
// threads, and files get their names only when they are whole.
void exit_on_interrupt();

// Becomes the TMPDIR of this process and its workers, and is removed even if SIGINT or SIGTERM ends
// the process. Create it before any other thread.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

 private:
  void watch(const std::stop_token& stop) const;

  TemporaryFolder folder_;
  std::jthread watcher_;
};

}  // namespace shardsim::cli
