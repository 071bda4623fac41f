// A simulated cluster: thousands of ranks in one process, with real values.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/platform/platform.h"
#include "sim/incident.h"
#include "sim/journal.h"
#include "sim/memory_usage.h"
#include "sim/stand_ins.h"
#include "sim/traffic.h"

namespace shardsim::sim {

class FiberPool;

// What Linux's default limits on threads and mappings leave room for.
inline constexpr int max_ranks = 16384;

struct ClusterOptions {
  Topology topology;
  int jobs = 1;                // How many ranks run at a time. It changes no result.
  uint64_t seed = 0;           // Picks the poison.
  Storage* storage = nullptr;  // What the ranks get as theirs, such as a sim::Disk. Borrowed.
  // Whether a collective may still be in flight when a task ends, to be waited for in a later one.
  bool flights_outlive_tasks = false;
  // Unless it is empty, only these ranks run, in ascending order. The others are stand-ins, which
  // send what the rank that represents them sends, unless they are supplied.
  std::vector<int> running;
  FiberPool* fibers = nullptr;  // Borrowed. Without one, the ranks get new threads.
};

struct Outcome {
  // Causes only: a rank that stopped because another one failed is not listed.
  std::vector<Incident> incidents;
  Traffic traffic;
  int64_t collectives = 0;        // Started, summed over ranks.
  std::vector<Journal> journals;  // By rank.
};

class Cluster {
 public:
  // Throws std::invalid_argument for bad options, and std::system_error if threads run out.
  explicit Cluster(const ClusterOptions& options);
  ~Cluster();

  // Runs the task on every rank, each on a thread of its own that stays the same from run to run.
  // It never hangs: when no rank can go on, the waiting ones get a CommunicationError. After an
  // incident the job is over, and later runs can only clean up.
  Outcome run(const std::function<void(const Platform&)>& task);

  // While ranks run, each may call these three for itself alone.
  const MemoryUsage& memory_usage(int rank) const;
  // Declares a read, which is an incident if the bytes are freed or still being received.
  void note_read(int rank, std::span<const std::byte> bytes, std::string_view parameter);
  // Says what the stand-ins send in the rank's next collective.
  void supply(int rank, Supply supply);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardsim::sim
