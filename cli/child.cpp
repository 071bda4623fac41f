#include "cli/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>

#include "support/command_line.h"

namespace shardsim::cli {
namespace {

constexpr std::array ending_signals{SIGINT, SIGTERM, SIGHUP};
constexpr Seconds time_to_end{10};

std::array<int, 2> new_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot create a pipe");
  }
  return ends;
}

struct Process {
  pid_t id = 0;
  char state = 0;
};

std::vector<Process> children_of(pid_t parent) {
  std::vector<Process> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    std::string stat;
    std::getline(std::ifstream(entry.path() / "stat"), stat);
    Process process;
    pid_t its_parent = 0;
    std::istringstream(stat) >> process.id;
    std::istringstream(stat.substr(stat.rfind(')') + 1)) >> process.state >> its_parent;
    if (its_parent == parent) children.push_back(process);
  }
  return children;
}

// A child's own children become this process's when it dies.
void kill_orphans() {
  for (bool found = true; std::exchange(found, false);) {
    for (const Process& orphan : children_of(getpid())) {
      kill(orphan.id, SIGKILL);
      found = waitpid(orphan.id, nullptr, 0) > 0 || found;
    }
  }
}

}  // namespace

HeldSignals::HeldSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : ending_signals) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);  // As under nohup.
  }
  pthread_sigmask(SIG_BLOCK, &signals, &before_);
}

HeldSignals::~HeldSignals() {
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

bool HeldSignals::has_one() const {
  sigset_t pending;
  sigpending(&pending);
  return std::ranges::any_of(ending_signals, [&](int signal) {
    return sigismember(&pending, signal) == 1 && sigismember(&before_, signal) == 0;
  });
}

Child::Child(const std::vector<std::string>& command, const std::vector<std::string>& defaults) {
  const std::vector<std::string> environment = environment_with(defaults);
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> variables = pointers_to(environment);
  const std::array pipes{new_pipe(), new_pipe(), new_pipe()};
  const auto& [output, errors, failure] = pipes;
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  process_ = fork();
  int error = errno;
  if (process_ == 0) {
    // In a group of its own, so that Ctrl-C is answered once, by the parent.
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    if (const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC); nothing >= 0) {
      dup2(nothing, STDIN_FILENO);
    }
    dup2(output[1], STDOUT_FILENO);
    dup2(errors[1], STDERR_FILENO);
    execvpe(arguments[0], arguments.data(), variables.data());
    error = errno;
    _exit(write(failure[1], &error, sizeof error) > 0 ? 126 : 127);
  }
  for (const auto& ends : pipes) close(ends[1]);
  const bool started = process_ > 0 && ::read(failure[0], &error, sizeof error) == 0;
  close(failure[0]);
  streams_ = {Stream{output[0]}, Stream{errors[0]}};
  if (started) return;
  if (process_ > 0) waitpid(process_, nullptr, 0);
  for (const Stream& stream : streams_) close(stream.descriptor);
  throw std::system_error(error, std::generic_category(), "cannot start " + command[0]);
}

Child::~Child() {
  finish();
  for (const Stream& stream : streams_) close(stream.descriptor);
}

std::optional<std::vector<Child::Line>> Child::read(std::chrono::milliseconds time_limit) {
  // Before the poll, so that its last words are not lost.
  const bool has_ended = reap({});
  std::array<pollfd, 2> sources{
      {{streams_[0].descriptor, POLLIN, 0}, {streams_[1].descriptor, POLLIN, 0}}};
  const int ready =
      poll(sources.data(), sources.size(), has_ended ? 0 : static_cast<int>(time_limit.count()));
  if (ready == 0 && has_ended) return std::nullopt;
  std::vector<Line> lines;
  for (size_t i = 0; i < streams_.size(); ++i) {
    if (sources[i].revents == 0) continue;
    auto& [descriptor, unread] = streams_[i];
    std::array<char, 1 << 14> piece{};
    const ssize_t got = ::read(descriptor, piece.data(), piece.size());
    if (got > 0) unread.append(piece.data(), got);
    if (got == 0) close(std::exchange(descriptor, -1));
    for (size_t end = 0; (end = unread.find('\n')) != std::string::npos; unread.erase(0, end + 1)) {
      lines.push_back({unread.substr(0, end), i == 1});
    }
  }
  return lines;
}

std::optional<std::string> Child::variable_of_stopped(std::string_view name) const {
  const std::string prefix = std::string(name) + "=";
  for (const auto& [id, state] : children_of(process_)) {
    if (state != 'T') continue;
    std::ifstream variables("/proc/" + std::to_string(id) + "/environ");
    for (std::string variable; std::getline(variables, variable, '\0');) {
      if (variable.starts_with(prefix)) return variable.substr(prefix.size());
    }
  }
  return std::nullopt;
}

int Child::finish() {
  if (!reap({})) kill(process_, SIGTERM);
  if (!reap(time_to_end)) {
    kill(process_, SIGKILL);
    reap(time_to_end);
  }
  if (status_ != 0) kill_orphans();
  return status_.value_or(128 + SIGKILL);
}

bool Child::reap(Seconds time_limit) {
  constexpr std::chrono::milliseconds interval{10};
  for (Seconds waited{}; !status_; waited += interval) {
    int status = 0;
    if (waitpid(process_, &status, WNOHANG) > 0) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (waited >= time_limit) {
      return false;
    } else {
      std::this_thread::sleep_for(interval);
    }
  }
  return true;
}

}  // namespace shardsim::cli
