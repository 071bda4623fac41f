// What the processes of a validation say to one another. Process 0 is the controller: it sends
// commands to the servers, of which every process has one, and they send back what their ranks do.
#pragma once

#include <optional>
#include <string>

#include "engine/mpi/stop.h"
#include "engine/mpi/world.h"
#include "harness/observations/observation.h"
#include "harness/targets/engine/command.h"
#include "scenarios/scenario.h"
#include "support/archive.h"

namespace shardsim::harness::validation {

inline constexpr int controller = 0;

inline constexpr mpi::Channel to_servers{0};
inline constexpr mpi::Channel to_controller{1};
inline constexpr mpi::Channel disk_answers{2};
inline constexpr mpi::Channel alarms{3};
inline constexpr int64_t first_job_channel = 4;

// Each is a message's header, and its payload follows from it.
enum class Request {
  read,       // A Source. Answered by an empty RankResult.
  launch,     // A Launch. The same.
  carry_out,  // An Assignment. Answered by transcripts, disk requests and a RankResult.
  meet,       // Answered by a RankResult.
  dismiss,
};
enum class Answer { transcript, disk_request, result };

// Every process reads the scenario for itself, with the files that it names.
struct Source {
  std::string file;
  std::string json;  // If the scenario has no file.
  scenarios::Overrides overrides;

  Scenario read() const;
  void serialize(auto& archive) {
    auto& [dp, hpz, seed, ranks_per_node, max_restart_dp, trainer] = overrides;
    archive(file, json, dp, hpz, seed, ranks_per_node, max_restart_dp, trainer);
  }
};

struct Launch {
  mpi::Channel channel{};
  int dp = 1;
  int hpz = 1;
  std::string structure;

  void serialize(auto& archive) { archive(channel, dp, hpz, structure); }
};

// How long a real rank waits in one operation.
struct WaitLimit {
  Seconds timeout{};
  bool expects_stop = false;
};

struct Assignment {
  Command command;
  int64_t step = 0;
  uint64_t cursor = 0;
  WaitLimit wait_limit;

  void serialize(auto& archive) { archive(command, step, cursor, wait_limit); }
};

struct RankResult {
  RankObservation own;                 // Without what its transcripts hold.
  std::vector<sim::FiredFault> fired;  // They arrive without their `fault`.
  std::optional<mpi::Stop> stop;       // If that is what its error came from.
  std::string misuse;                  // Of a buffer.

  void serialize(auto& archive) {
    archive(own.losses, own.summary, own.trace, own.progress, own.memory, own.reads, own.buffers,
            own.finished, own.error, fired, stop, misuse);
  }
};

// Waits for as long as it takes.
mpi::Message next_message(mpi::World& world, mpi::Channel channel);

}  // namespace shardsim::harness::validation
