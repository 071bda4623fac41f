#include "harness/targets/python/fork_server.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "harness/targets/python/resources.h"
#include "support/command_line.h"
#include "support/formats/input_error.h"
#include "support/formats/regex.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

constexpr int channel_descriptor = 3;

void allow_all_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// With our package first on the path. Sets and dictionaries of strings get one order in every run.
std::vector<std::string> host_environment() {
  std::vector<std::string> variables = environment_with({"PYTHONPATH=", "PYTHONHASHSEED=0"});
  for (std::string& variable : variables) {
    constexpr std::string_view path = "PYTHONPATH=";
    if (!variable.starts_with(path)) continue;
    variable.insert(path.size(), resource("python").string() + (variable == path ? "" : ":"));
  }
  return variables;
}

pid_t start(const std::string& target, const Channel& its_end) {
  const std::vector<std::string> command{base_python(), "-m", "shardsim.host", target};
  const std::vector<std::string> environment = host_environment();
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> variables = pointers_to(environment);
  const pid_t process = ::fork();
  if (process < 0) throw std::system_error(errno, std::generic_category(), "cannot start Python");
  if (process > 0) return process;
  // In a group of its own, so that Ctrl-C is answered once, by the parent.
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  signal(SIGTTOU, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  const int moved = fcntl(its_end.descriptor(), F_DUPFD_CLOEXEC, channel_descriptor + 1);
  dup2(moved, channel_descriptor);
  if (const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC); nothing >= 0) {
    dup2(nothing, STDIN_FILENO);
  }
  execvpe(arguments[0], arguments.data(), variables.data());
  _exit(127);
}

}  // namespace

bool names_deepspeed(const std::string& target) {
  static const formats::Regex forms(R"(deepspeed(==[0-9][0-9A-Za-z.+]*|@.+)?)");
  return forms.matches(target);
}

ForkServer::ForkServer(const std::string& target) : target_(target) {
  allow_all_descriptors();
  {
    auto [own_end, its_end] = Channel::open();
    process_ = start(target, its_end);
    channel_ = std::move(own_end);
  }
  try {
    const Json greeting = answer();
    process_bytes_ = greeting.at("process_bytes");
    target_ = greeting.at("target");
    versions_ = greeting.at("versions");
    scratch_ = greeting.at("scratch").get<std::string>();
  } catch (...) {
    end();
    throw;
  }
}

ForkServer::~ForkServer() {
  end();
}

void ForkServer::import(const std::vector<std::string>& modules, bool optional) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> missing = modules;
  std::erase_if(missing, [&](const std::string& name) { return !imported_.insert(name).second; });
  if (missing.empty()) return;
  channel_->send({{"do", "import"}, {"modules", missing}, {"optional", optional}});
  answer();
}

Json ForkServer::import_for(Json launch) {
  const std::scoped_lock lock(mutex_);
  launch["do"] = "import_for";
  channel_->send(launch);
  Json survey = answer();
  if (survey.contains("syntax_error")) {
    throw formats::InputError({launch.at("script"), survey.at("line")}, survey["syntax_error"]);
  }
  return survey;
}

ForkServer::Process ForkServer::fork(Json place) {
  const std::scoped_lock lock(mutex_);
  auto [own_end, its_end] = Channel::open();
  place["do"] = "fork";
  channel_->send(place);
  channel_->send_end_of(its_end);
  return {answer().at("process"), std::move(own_end)};
}

int ForkServer::reap(pid_t process) {
  const std::scoped_lock lock(mutex_);
  channel_->send({{"do", "reap"}, {"process", process}});
  return answer().at("status");
}

void ForkServer::clear() {
  const std::scoped_lock lock(mutex_);
  channel_->send({{"do", "clear"}});
  answer();
}

Json ForkServer::answer() const {
  try {
    Json fields = channel_->receive().fields;
    if (!fields.contains("failure")) return fields;
    const std::string failure = fields["failure"];
    if (fields.value("is_bad_input", false)) throw formats::InputError({"--target"}, failure);
    throw std::runtime_error(failure);
  } catch (const ChannelLost&) {
    throw std::runtime_error(concat(base_python(), " could not be started, or ended while it ran ",
                                    target_, "; SHARDSIM_PYTHON names another interpreter"));
  }
}

void ForkServer::end() {
  channel_.reset();
  while (waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
    // Interrupted by a signal.
  }
}

}  // namespace shardsim::harness::python
