#include "cli/interrupt.h"

#include <unistd.h>

#include <csignal>
#include <string_view>

#include "cli/progress_bar.h"

namespace shardsim::cli {
namespace {

[[noreturn]] void exit_saying(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
  _exit(128 + SIGINT);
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

}  // namespace shardsim::cli
