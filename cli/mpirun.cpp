#include "cli/mpirun.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "cli/child.h"
#include "engine/mpi/stopwatch.h"
#include "support/formats/regex.h"
#include "support/temporary_folder.h"

namespace shardsim::cli {
namespace {

constexpr size_t max_diagnostics_bytes = size_t{16} << 10;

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
std::vector<std::string> settings_of(const MpirunOptions& options,
                                     const std::filesystem::path& scratch) {
  // Process 0 runs the simulator too, on several cores.
  std::vector<std::string> settings{"OMPI_MCA_hwloc_base_binding_policy=none",
                                    "PRTE_MCA_hwloc_default_binding_policy=none"};
  if (!options.is_local()) return settings;
  settings.insert(settings.end(),
                  {"OMPI_MCA_rmaps_base_oversubscribe=1",
                   "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe", "OMPI_MCA_pml=ob1",
                   "OMPI_MCA_btl=self,vader", "OMPI_MCA_oob_tcp_if_include=lo",
                   // Containers often forbid one process to read another's memory.
                   "OMPI_MCA_btl_vader_single_copy_mechanism=none",
                   "OMPI_MCA_orte_tmpdir_base=" + scratch.string(), "NCCL_SOCKET_IFNAME=lo"});
  return settings;
}

// The ranks watch one another, but not while MPI starts or ends, and not if there is only one.
std::optional<int> find_frozen(const Child& mpirun, Seconds overdue, bool has_started) {
  constexpr Seconds time_to_start{120};
  constexpr Seconds time_to_end{10};
  if (overdue < Seconds(0)) return std::nullopt;
  if (const auto rank = mpirun.variable_of_stopped("OMPI_COMM_WORLD_RANK")) return std::stoi(*rank);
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
  Child mpirun(command_of(options, arguments), settings_of(options, scratch.path()));
  MpirunEnd end;
  bool has_started = false;
  for (mpi::Stopwatch silence; !held.has_one() && !end.frozen_rank;) {
    const auto lines = mpirun.read(std::chrono::milliseconds(100));
    if (!lines) break;
    for (const auto& [text, is_error] : *lines) {
      if (is_error) {
        end.diagnostics += text + "\n";
      } else if (on_line(text)) {
        has_started = true;
        silence = {};
      }
    }
    end.diagnostics.erase(
        0, std::max(end.diagnostics.size(), max_diagnostics_bytes) - max_diagnostics_bytes);
    end.frozen_rank = find_frozen(mpirun, silence.read() - options.timeout, has_started);
  }
  end.status = mpirun.finish();
  static const formats::Regex died(
      R"(process rank (\d{1,6}) with PID|Process name: \[\[[\d,]+\],(\d{1,6})\])");
  if (const std::vector<std::string> match = died.find(end.diagnostics); !match.empty()) {
    end.dead_rank = std::stoi(match[1] + match[2]);
  }
  return end;
}

}  // namespace shardsim::cli
