#include "cli/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <thread>
#include <utility>

#include "support/text.h"

namespace shardsim::cli {
namespace {

constexpr int poll_ms = 100;
constexpr Seconds time_to_end{10};

std::array<int, 2> new_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot create a pipe");
  }
  return ends;
}

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& defaults) {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    variables.emplace_back(*variable);
  }
  for (const std::string& setting : defaults) {
    const std::string name = setting.substr(0, setting.find('=') + 1);
    const auto is_it = [&](const std::string& variable) { return variable.starts_with(name); };
    if (std::ranges::none_of(variables, is_it)) variables.push_back(setting);
  }
  return variables;
}

// A child's own children become this process's when it dies.
void kill_orphans() {
  for (bool found = true; std::exchange(found, false);) {
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      std::string stat;
      std::getline(std::ifstream(entry.path() / "stat"), stat);
      pid_t parent = 0;
      char state = 0;
      std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> parent;
      if (parent != getpid()) continue;
      const pid_t orphan = std::stoi(stat);
      kill(orphan, SIGKILL);
      found = waitpid(orphan, nullptr, 0) > 0 || found;
    }
  }
}

}  // namespace

HeldSignals::HeldSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, &before_);
  descriptor_ = signalfd(-1, &signals, SFD_CLOEXEC);
}

HeldSignals::~HeldSignals() {
  close(descriptor_);
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

Child::Child(const std::vector<std::string>& command, const std::vector<std::string>& defaults)
    : name_(command[0]) {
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
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output[1], STDOUT_FILENO);
    dup2(errors[1], STDERR_FILENO);
    execvpe(arguments[0], arguments.data(), variables.data());
    error = errno;
    _exit(write(failure[1], &error, sizeof error) > 0 ? 126 : 127);
  }
  for (const auto& ends : pipes) close(ends[1]);
  const bool started = process_ > 0 && read(failure[0], &error, sizeof error) == 0;
  close(failure[0]);
  streams_ = {Stream{output[0]}, Stream{errors[0]}};
  if (started) return;
  if (process_ > 0) waitpid(process_, nullptr, 0);
  for (const Stream& stream : streams_) close(stream.descriptor);
  throw std::system_error(error, std::generic_category(), "cannot start " + name_);
}

Child::~Child() {
  if (!status_) kill(process_, SIGTERM);
  for (const Stream& stream : streams_) close(stream.descriptor);
  finish();
}

std::optional<Child::Line> Child::next_line(const HeldSignals& signals,
                                            std::optional<Seconds> limit) {
  for (Seconds silence{};;) {
    for (Stream& stream : streams_) {
      const size_t end = stream.unread.find('\n');
      if (end == std::string::npos) continue;
      Line line{stream.unread.substr(0, end), &stream == &streams_[1]};
      stream.unread.erase(0, end + 1);
      return line;
    }
    // Before the poll, so that its last words are not lost.
    const bool has_ended = reap({});
    std::array<pollfd, 3> sources{{{streams_[0].descriptor, POLLIN, 0},
                                   {streams_[1].descriptor, POLLIN, 0},
                                   {signals.descriptor(), POLLIN, 0}}};
    if (poll(sources.data(), sources.size(), has_ended ? 0 : poll_ms) == 0) {
      if (has_ended) return std::nullopt;
      silence += std::chrono::milliseconds(poll_ms);
    }
    if (sources[2].revents != 0) throw std::runtime_error("interrupted");
    if (limit && silence > *limit) {
      throw std::runtime_error(concat(name_, " started nothing within ", limit->count(), " s"));
    }
    for (size_t i = 0; i < streams_.size(); ++i) {
      if (sources[i].revents == 0) continue;
      std::array<char, 1 << 14> piece{};
      const ssize_t got = read(streams_[i].descriptor, piece.data(), piece.size());
      if (got > 0) streams_[i].unread.append(piece.data(), got);
      if (got == 0) close(std::exchange(streams_[i].descriptor, -1));
    }
  }
}

int Child::finish() {
  if (!reap(time_to_end)) {
    kill(process_, SIGKILL);
    reap(time_to_end);
  }
  if (status_ != 0) kill_orphans();
  return status_.value_or(128 + SIGKILL);
}

bool Child::reap(Seconds patience) {
  constexpr std::chrono::milliseconds interval{10};
  for (Seconds waited{}; !status_; waited += interval) {
    int status = 0;
    if (waitpid(process_, &status, WNOHANG) > 0) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (waited >= patience) {
      return false;
    } else {
      std::this_thread::sleep_for(interval);
    }
  }
  return true;
}

}  // namespace shardsim::cli
