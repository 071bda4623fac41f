#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "engine/platform/clock.h"

namespace shardsim::cli {

// Keeps the signals that end a command waiting while it lives, so that destructors run before they
// take effect.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  bool has_one() const;

 private:
  sigset_t before_{};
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

  // Waits no longer than this for output, and gives the whole lines that have come. Nothing once it
  // has ended and all is read.
  std::optional<std::vector<Line>> read(std::chrono::milliseconds time_limit);
  // The value of this variable in one of its own children that a signal has stopped.
  std::optional<std::string> variable_of_stopped(std::string_view name) const;
  // Ends it, if it still runs. Returns its exit code, or 128 and the signal that ended it.
  int finish();

 private:
  struct Stream {
    int descriptor = -1;
    std::string unread;
  };

  bool reap(Seconds time_limit);

  pid_t process_ = -1;
  std::optional<int> status_;
  std::array<Stream, 2> streams_;
};

}  // namespace shardsim::cli
