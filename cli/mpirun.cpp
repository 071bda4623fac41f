#include "cli/mpirun.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "cli/interrupt.h"
#include "engine/mpi/stopwatch.h"
#include "support/formats/regex.h"
#include "support/process/channel.h"
#include "support/process/process.h"
#include "support/temporary_folder.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

constexpr int64_t max_diagnostics_bytes = 16 << 10;
constexpr Seconds time_to_start{120};
constexpr Seconds time_to_end{10};

// With the letter of each one's state.
std::map<pid_t, char> children_of(pid_t parent) {
  std::map<pid_t, char> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    std::string stat;
    std::getline(std::ifstream(entry.path() / "stat"), stat);
    char state = 0;
    pid_t its_parent = 0;
    std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> its_parent;
    if (its_parent == parent) children[std::stoi(stat)] = state;
  }
  return children;
}

// No process of the job outlives it: if mpirun dies, its ranks become this process's children.
class Mpirun : public Process {
 public:
  explicit Mpirun(const ProcessOptions& options) : Process(options) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
  }
  ~Mpirun() { finish(); }

  int finish() {
    if (!ends_within({})) kill(id(), SIGTERM);
    const int status = end(time_to_end);
    for (bool found = status != 0; std::exchange(found, false);) {
      for (const auto& [orphan, state] : children_of(getpid())) {
        kill(orphan, SIGKILL);
        found = waitpid(orphan, nullptr, 0) > 0 || found;
      }
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
};

std::vector<std::string> command_of(const MpirunOptions& options,
                                    const std::vector<std::string>& arguments) {
  std::vector<std::string> command{"mpirun", "-n", std::to_string(options.processes)};
  if (options.hostfile) command.insert(command.end(), {"--hostfile", *options.hostfile});
  if (geteuid() == 0) command.emplace_back("--allow-run-as-root");
  command.insert(command.end(), options.extra.begin(), options.extra.end());
  command.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

// As variables, which give way to the user's own variables and arguments.
std::map<std::string, std::string> settings_of(const MpirunOptions& options,
                                               const std::filesystem::path& scratch) {
  // Process 0 runs the simulator too, on several cores.
  std::map<std::string, std::string> settings{{"OMPI_MCA_hwloc_base_binding_policy", "none"},
                                              {"PRTE_MCA_hwloc_default_binding_policy", "none"}};
  if (!options.is_local()) return settings;
  settings.insert({{"OMPI_MCA_rmaps_base_oversubscribe", "1"},
                   {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
                   {"OMPI_MCA_pml", "ob1"},
                   {"OMPI_MCA_btl", "self,vader"},
                   {"OMPI_MCA_oob_tcp_if_include", "lo"},
                   // Containers often forbid one process to read another's memory.
                   {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
                   {"OMPI_MCA_orte_tmpdir_base", scratch},
                   {"NCCL_SOCKET_IFNAME", "lo"}});
  return settings;
}

// The ranks watch one another, but not while MPI starts or ends, and not if there is only one.
std::optional<int> find_frozen(const Mpirun& mpirun, Seconds overdue, bool has_started) {
  if (overdue < Seconds(0)) return std::nullopt;
  constexpr std::string_view rank = "OMPI_COMM_WORLD_RANK=";
  for (const auto& [child, state] : children_of(mpirun.id())) {
    std::ifstream variables(concat("/proc/", child, "/environ"));
    for (std::string variable; state == 'T' && std::getline(variables, variable, '\0');) {
      if (variable.starts_with(rank)) return std::stoi(variable.substr(rank.size()));
    }
  }
  if (has_started && overdue > time_to_end) return 0;
  if (overdue > time_to_start) throw std::runtime_error("the job did not start in good time");
  return std::nullopt;
}

}  // namespace

bool MpirunOptions::is_local() const {
  static const formats::Regex names_hosts(
      "--?(H|host|hostfile|machinefile|default-hostfile|rankfile|rf)(=.*)?");
  return !hostfile && std::ranges::none_of(extra, [](const std::string& argument) {
    return names_hosts.matches(argument);
  });
}

MpirunEnd run_under_mpirun(const MpirunOptions& options, const std::vector<std::string>& arguments,
                           const std::function<bool(const std::string&)>& on_line) {
  const HeldSignals held;
  const TemporaryFolder scratch;
  const std::filesystem::path log = scratch.path() / "stderr";
  const std::unique_ptr<FILE, int (*)(FILE*)> errors(fopen(log.c_str(), "ae"), fclose);
  if (!errors) throw std::system_error(errno, std::generic_category(), log);
  const auto [output, its_output] = Channel::open();
  Mpirun mpirun({.command = command_of(options, arguments),
                 .defaults = settings_of(options, scratch.path()),
                 .descriptors = {{STDOUT_FILENO, its_output.descriptor()},
                                 {STDERR_FILENO, fileno(errors.get())}}});
  MpirunEnd end;
  bool has_started = false;
  std::string unread;
  for (mpi::Stopwatch silence; !held.has_one() && !end.frozen_rank;) {
    // Before the poll, so that its last words are not lost.
    const bool has_ended = mpirun.ends_within({});
    pollfd source{output.descriptor(), POLLIN, 0};
    if (poll(&source, 1, has_ended ? 0 : 50) > 0) {
      std::array<char, 1 << 14> piece{};
      unread.append(piece.data(),
                    std::max<ssize_t>(read(source.fd, piece.data(), piece.size()), 0));
    } else if (has_ended) {
      break;
    }
    for (size_t at = 0; (at = unread.find('\n')) != std::string::npos; unread.erase(0, at + 1)) {
      if (!on_line(unread.substr(0, at))) continue;
      has_started = true;
      silence = {};
    }
    end.frozen_rank = find_frozen(mpirun, silence.read() - options.timeout, has_started);
  }
  std::ifstream diagnostics(log, std::ios::ate);
  diagnostics.seekg(std::max<int64_t>(int64_t{diagnostics.tellg()} - max_diagnostics_bytes, 0));
  end.diagnostics.assign(std::istreambuf_iterator(diagnostics), {});
  end.status = mpirun.finish();
  static const formats::Regex died(
      R"(process rank (\d{1,6}) with PID|Process name: \[\[[\d,]+\],(\d{1,6})\])");
  if (const std::vector<std::string> match = died.find(end.diagnostics); !match.empty()) {
    end.dead_rank = std::stoi(match[1] + match[2]);
  }
  return end;
}

}  // namespace shardsim::cli
