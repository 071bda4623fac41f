#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "engine/platform/clock.h"

namespace shardsim::cli {

// Keeps SIGINT and SIGTERM waiting while it lives, so that destructors run before they take effect.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  // Readable while one is waiting.
  int descriptor() const { return descriptor_; }

 private:
  sigset_t before_{};
  int descriptor_ = -1;
};

// A program that this one runs, with all that it starts in turn. None of them outlives this.
class Child {
 public:
  struct Line {
    std::string text;
    bool is_error = false;  // From its standard error.
  };

  // `defaults` are NAME=VALUE, for the variables that are not set. Throws std::system_error.
  Child(const std::vector<std::string>& command, const std::vector<std::string>& defaults);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Nothing once it has ended. Throws std::runtime_error at a signal, or if it is silent too long.
  std::optional<Line> next_line(const HeldSignals& signals, std::optional<Seconds> limit);
  // Returns its exit code, or 128 and the signal that ended it.
  int finish();

 private:
  struct Stream {
    int descriptor = -1;
    std::string unread;
  };

  bool reap(Seconds patience);

  std::string name_;
  pid_t process_ = -1;
  std::optional<int> status_;
  std::array<Stream, 2> streams_;
};

}  // namespace shardsim::cli
