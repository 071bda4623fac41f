#include "property_tests/worker.h"

#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

#include "support/text.h"

namespace shardsim::fuzz {
namespace {

using Json = nlohmann::ordered_json;

// One line of JSON each way.
template <typename AnyJson>
void send_line(int socket, const AnyJson& json) {
  const std::string line = json.dump(-1, ' ', false, AnyJson::error_handler_t::replace) + "\n";
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;  // The reader finds out that the other end is gone.
    if (sent > 0) rest.remove_prefix(sent);
  }
}

// Empty if the other end has gone, and nothing if it is silent for that long.
std::optional<std::string> receive_line(int socket, int timeout_ms) {
  std::string line;
  std::array<char, 4096> piece{};
  while (!line.ends_with('\n')) {
    pollfd readable{socket, POLLIN, 0};
    if (poll(&readable, 1, timeout_ms) == 0) return std::nullopt;
    const ssize_t got = recv(socket, piece.data(), piece.size(), MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN)) return "";
    if (got > 0) line.append(piece.data(), got);
  }
  return line;
}

}  // namespace

void serve() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::unique_ptr<harness::python::ForkServer> host;
  for (std::string line; !(line = receive_line(STDIN_FILENO, -1).value_or("")).empty();) {
    const Json request = Json::parse(line);
    const std::string deepspeed = request["deepspeed"];
    if (!host && !deepspeed.empty())
      host = std::make_unique<harness::python::ForkServer>(deepspeed);
    send_line(STDIN_FILENO,
              nlohmann::json(run_trial(request["scenario"], request["twice"], host.get())));
  }
}

// An idle worker ends by itself, and waits for its Python processes first.
Worker::~Worker() {
  if (process_ >= 0 && !deepspeed_.empty()) {
    shutdown(socket_, SHUT_WR);
    receive_line(socket_, static_cast<int>(std::chrono::milliseconds(time_limit_).count()));
  }
  end();
}

Trial Worker::run(const Json& scenario, bool twice) {
  if (process_ < 0) start();
  send_line(socket_, Json{{"scenario", scenario}, {"twice", twice}, {"deepspeed", deepspeed_}});
  const auto line =
      receive_line(socket_, static_cast<int>(std::chrono::milliseconds(time_limit_).count()));
  if (line && !line->empty()) return nlohmann::json::parse(*line);
  const int status = end();
  if (!line) {
    return {Trial::Outcome::fail, "timeout",
            concat("the run did not end within ", time_limit_.count(), " s")};
  }
  return {Trial::Outcome::fail, "crash",
          WIFSIGNALED(status) ? concat("the process died of SIG", sigabbrev_np(WTERMSIG(status)))
                              : concat("the process exited with status ", WEXITSTATUS(status))};
}

void Worker::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot connect to a worker");
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  // In a group of its own, so that Ctrl-C is answered once, by the parent.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t no_signals;
  sigemptyset(&no_signals);
  posix_spawnattr_setsigmask(&attributes, &no_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  std::string name = "shardsim";
  std::string argument(worker_argument);
  const std::array<char*, 3> arguments{name.data(), argument.data(), nullptr};
  const int error =
      posix_spawn(&process_, "/proc/self/exe", &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  process_ = -1;
  throw std::system_error(error, std::generic_category(), "cannot start a worker");
}

// A process that is already dying keeps its own status.
int Worker::end() {
  if (process_ < 0) return 0;
  kill(process_, SIGKILL);
  int status = 0;
  while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
    // Interrupted by a signal.
  }
  close(socket_);
  process_ = -1;
  return status;
}

}  // namespace shardsim::fuzz
