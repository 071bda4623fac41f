#pragma once

#include <functional>

#include "engine/platform/clock.h"
#include "harness/observations/observation.h"
#include "harness/observations/recorder.h"
#include "harness/targets/python/fork_server.h"
#include "harness/targets/python/real_ranks.h"
#include "harness/targets/python/relay.h"
#include "sim/cluster.h"
#include "sim/faults/faulty_platform.h"
#include "sim/faults/injector.h"

namespace shardsim::harness::python {

struct PythonJobOptions {
  std::vector<int> real_ranks() const {
    return real != nullptr ? real->ranks() : std::vector<int>();
  }

  Topology topology;
  int jobs = 1;
  uint64_t poison_seed = 0;
  RealRanks* real = nullptr;  // Borrowed. Null if all ranks are.
  // In virtual time for a collective, and in real time for a process that does not get to one.
  Seconds timeout{600};
  Json settings;           // For python/shardsim/rank.py.
  bool is_script = false;  // A process that exits with status 0 has then ended in good order.
};

// What a rank has said in one run, besides what the observation holds.
struct RankLog {
  Json pause = Json::object();
  std::vector<Message> messages;
};

// A job on the simulator whose ranks are Python processes. Each rank's thread acts for its process,
// which therefore runs only in that thread's turns.
class PythonJob {
 public:
  // Gives the values that a rank asks for. It is called on the rank's own thread.
  using Values = std::function<std::vector<float>(const Message&)>;

  // Both must outlive it. `injector` is null for a job without faults, and has begun otherwise.
  PythonJob(ForkServer& server, PythonJobOptions options, sim::Injector* injector);
  PythonJob(const PythonJob&) = delete;
  PythonJob& operator=(const PythonJob&) = delete;
  ~PythonJob();

  // Sends each rank its command, and lets all run to their next pause. Throws Unsupported or
  // RefusedConfig if a rank said so, and what RealRanks::review throws.
  Observation run(const Job& job, const std::function<Json(int rank)>& command_for,
                  UseListener* listener = nullptr, Values values = {});
  // Of the last run, by rank.
  std::vector<RankLog>& logs() { return logs_; }
  bool used_quantizer() const { return used_quantizer_; }

 private:
  struct RankProcess {
    ForkServer::Child child;
    Recorder recorder;
    sim::Trigger* trigger = nullptr;
    std::optional<sim::FaultyPlatform> faulty;
    std::optional<Platform> platform;
    std::optional<Relay> relay;
    std::atomic<bool> is_busy = false;  // It has yet to get to this run's pause.
    // How it ended.
    std::atomic<bool> is_abandoned = false;  // After another's error.
    bool is_retired = false;
    std::string stack;
    std::string origin;  // Of its error: what ranks have in common if only the text differs.
    std::string parameter;
    std::string unsupported;
    std::string refusal;  // Of the configuration.
  };

  void abandon_busy_ranks();
  void require_support();
  void run_rank(RankProcess& process, const Platform& simulated, const Json& command);
  void serve(RankProcess& process, const Json& command);
  void hear(RankProcess& process, const Message& message);
  void explain_loss(RankProcess& process, const ChannelLost& loss);
  void fold_errors(std::vector<sim::Incident>& incidents) const;
  void locate(sim::Incident& incident) const;

  ForkServer& server_;
  PythonJobOptions options_;
  sim::Injector* injector_;
  GroupTable groups_;
  const sim::MemoryUsage no_memory_;
  Recording recording_;
  std::vector<RankLog> logs_;
  Values values_;
  sim::Cluster cluster_;
  std::map<int, RankProcess> processes_;
  std::atomic<bool> used_quantizer_ = false;
};

}  // namespace shardsim::harness::python
