// What the processes of a validation say to one another. Process 0 conducts: it sends orders to the
// servers, of which every process has one, and they send back what their ranks do.
#pragma once

#include <optional>
#include <string>

#include "engine/mpi/stop.h"
#include "engine/mpi/world.h"
#include "scenarios/observation.h"
#include "scenarios/order.h"
#include "scenarios/scenario.h"

namespace shardsim::validation {

inline constexpr int conductor = 0;

inline constexpr mpi::Channel to_servers{0};
inline constexpr mpi::Channel to_conductor{1};
inline constexpr mpi::Channel disk_answers{2};
inline constexpr mpi::Channel alarms{3};
inline constexpr int64_t first_job_channel = 4;

// Each is a letter's header, and its payload follows from it.
enum class Command {
  read,       // A Source. Answered by an empty Outcome.
  launch,     // A Launch. The same.
  carry_out,  // An Assignment. Answered by transcripts, disk requests and an Outcome.
  meet,       // Answered by an Outcome.
  dismiss,
};
enum class Answer { transcript, disk_request, outcome };

// Every process reads the scenario for itself, with the files that it names.
struct Source {
  std::string file;
  std::string json;  // If the scenario has no file.
  scenarios::Overrides overrides;

  scenarios::Scenario read() const;
};

struct Launch {
  mpi::Channel channel{};
  int dp = 1;
  int hpz = 1;
  std::string structure;
};

// How long a real rank waits in one operation.
struct Patience {
  Seconds timeout{};
  bool expects_stop = false;
};

struct Assignment {
  scenarios::Order order;
  int64_t step = 0;
  uint64_t cursor = 0;
  Patience patience;
};

struct Outcome {
  scenarios::RankObservation own;  // Without what its transcripts hold.
  std::vector<sim::Strike> strikes;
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
  visit(of.order, of.step, of.cursor, of.patience);
}

mpi::Bytes encode_outcome(const Outcome& outcome);
Outcome decode_outcome(std::span<const std::byte> bytes);

// Waits for as long as it takes.
mpi::Letter next_letter(mpi::World& world, mpi::Channel channel);

}  // namespace shardsim::validation
