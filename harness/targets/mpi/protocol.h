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
  carry_out,  // An Assignment. Answered by transcripts, disk requests and an RankResult.
  meet,       // Answered by an RankResult.
  dismiss,
};
enum class Answer { transcript, disk_request, result };

// Every process reads the scenario for itself, with the files that it names.
struct Source {
  std::string file;
  std::string json;  // If the scenario has no file.
  scenarios::Overrides overrides;

  Scenario read() const;
};

struct Launch {
  mpi::Channel channel{};
  int dp = 1;
  int hpz = 1;
  std::string structure;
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
};

struct RankResult {
  RankObservation own;  // Without what its transcripts hold.
  std::vector<sim::FiredFault> fired;
  std::optional<mpi::Stop> stop;  // If that is what its error came from.
  std::string misuse;             // Of a buffer.
};

void fields(Like<Source> auto& of, auto& visit) {
  auto& flags = of.overrides;
  visit(of.file, of.json, flags.dp, flags.hpz, flags.seed, flags.ranks_per_node,
        flags.max_restart_dp, flags.trainer);
}
void fields(Like<Launch> auto& of, auto& visit) {
  visit(of.channel, of.dp, of.hpz, of.structure);
}
void fields(Like<Assignment> auto& of, auto& visit) {
  visit(of.command, of.step, of.cursor, of.wait_limit);
}

mpi::Bytes encode_result(const RankResult& result);
RankResult decode_result(std::span<const std::byte> bytes);

// Waits for as long as it takes.
mpi::Message next_message(mpi::World& world, mpi::Channel channel);

}  // namespace shardsim::harness::validation
