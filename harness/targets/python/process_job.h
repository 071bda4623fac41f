#pragma once

#include <deque>
#include <functional>

#include "harness/observations/observation.h"
#include "harness/targets/python/fork_server.h"
#include "harness/targets/python/relay.h"
#include "sim/cluster.h"
#include "sim/faults/faulty_platform.h"
#include "sim/faults/injector.h"

namespace shardsim::harness::python {

struct ProcessJobOptions {
  Topology topology;
  int jobs = 1;
  uint64_t poison_seed = 0;
  std::vector<int> real_ranks;  // Empty for all.
  // In virtual time for a collective, and in real time for a process that does not get to one.
  Seconds timeout{600};
  std::string role;       // The Python module whose `serve` each process runs.
  bool may_exit = false;  // Whether a process that exits with status 0 has done its errand.
};

// What the ranks are to do, and who hears of it. Each function is called on the rank's own thread.
struct Errand {
  std::function<Json(int rank)> order;
  // Gets what is not about collectives, up to and with "done". It answers what needs an answer.
  std::function<void(int rank, const Message&, const Channel&, Observer&)> hear;
};

// A job on the simulator whose ranks are Python processes. Each rank's thread acts for its process,
// which therefore runs only in that thread's turns.
class ProcessJob {
 public:
  // All must outlive it. `injector` is null for a job without faults, and has begun otherwise.
  ProcessJob(ForkServer& host, ProcessJobOptions options, sim::Injector* injector,
             const std::function<Observer&(int rank)>& observer_of);
  ProcessJob(const ProcessJob&) = delete;
  ProcessJob& operator=(const ProcessJob&) = delete;
  ~ProcessJob();

  // Fills in what the simulator saw, and how each rank ended. `observed` has its ranks already.
  // Throws Unsupported or RefusedConfig if a rank said so.
  void run(const Errand& errand, Observation& observed);

  // Takes the process out of all later errands. A rank's own thread may call it.
  void retire(int rank, std::string place);

  bool used_quantizer() const { return used_quantizer_; }

 private:
  struct Member {
    ForkServer::Process process;
    Observer& observer;
    sim::Trigger* trigger = nullptr;
    std::optional<sim::FaultyPlatform> faulty;
    std::optional<Platform> platform;
    std::optional<Relay> relay;
    // How it ended.
    bool is_retired = false;
    std::string stack;
    std::string origin;  // Of its error: what ranks have in common if only the text differs.
    std::string parameter;
    std::string unsupported;
    std::string refusal;  // Of the configuration.
  };

  void act_for(Member& member, const Platform& simulated, const Errand& errand);
  void serve(Member& member, const Errand& errand);
  static void hear(Member& member, const Errand& errand, const Message& message);
  void mourn(Member& member, const ChannelLost& loss);
  void fold_errors(std::vector<sim::Incident>& incidents) const;
  void locate(sim::Incident& incident) const;

  ForkServer& host_;
  ProcessJobOptions options_;
  sim::Injector* injector_;
  GroupTable groups_;
  sim::Cluster cluster_;
  std::map<int, Member> members_;
  std::atomic<bool> used_quantizer_ = false;
};

}  // namespace shardsim::harness::python
