// Collective communication between the ranks of a job.
#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string_view>

#include "engine/platform/clock.h"
#include "support/dtype.h"

namespace shardsim {

// The ranks first, first + stride, ...
struct RankGroup {
  int first = 0;
  int size = 1;
  int stride = 1;

  // Only the simulator takes these two. Groups that differ in `channel` alone have an order each.
  int channel = 0;
  const int* listed = nullptr;  // In place of a stride: the members, ascending. Borrowed.

  int rank_at(int index) const {
    return listed != nullptr ? listed[index] : first + index * stride;
  }
  int index_of(int rank) const {
    if (listed == nullptr) return (rank - first) / stride;
    return static_cast<int>(std::lower_bound(listed, listed + size, rank) - listed);
  }
  bool contains(int rank) const {
    return rank >= first && index_of(rank) < size && rank_at(index_of(rank)) == rank;
  }
  auto operator<=>(const RankGroup&) const = default;
};

// Consecutive ranks fill the nodes; the last node may be short.
struct Topology {
  int ranks = 1;
  int ranks_per_node = 8;

  int node_of(int rank) const { return rank / ranks_per_node; }
  RankGroup members_of(int node) const;
};

enum class CollectiveKind { broadcast, all_gather, all_reduce, reduce_scatter, all_to_all };

std::string_view name_of(CollectiveKind kind);

// With n members:
//   broadcast       count elements in (on the root alone), count out
//   all_gather      count in, n * count out
//   all_reduce      count in, count out
//   reduce_scatter  n * count in, count out
//   all_to_all      count in for each rank in `send_to`, count out for each in `receive_from`
// Reductions sum in the members' order; a 16-bit type is summed in fp32 and rounded once. NCCL
// alone picks its own order, and rounds each sum. Both buffers come from the rank's Memory. They
// are apart, or else the smaller is this rank's piece of the larger; an all_to_all's are always
// apart.
struct Collective {
  CollectiveKind kind = CollectiveKind::broadcast;
  RankGroup group;
  DType dtype = DType::f32;
  int64_t count = 0;
  const void* input = nullptr;
  void* output = nullptr;
  int root = 0;  // Of a broadcast, as an index into the group.

  // Of an all_to_all: members of the group, in ascending order. Read only during `start`.
  std::span<const int> send_to;
  std::span<const int> receive_from;

  // What is being sent. Members must agree on these too. Read only during `start`.
  std::string_view purpose;
  std::span<const std::string_view> parameters;

  int64_t piece_bytes() const { return count * element_bytes(dtype); }
  int64_t input_bytes() const;
  int64_t output_bytes() const;
  // Empty on a rank that a broadcast only sends to.
  std::span<const std::byte> input_of(int rank) const;
  std::span<std::byte> output_span() const;
};

// The job cannot go on: a peer failed or is late, or the ranks disagree. It names the culprit.
class CommunicationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Ticket : int64_t {};

// One rank's connection to the others, used by one thread. All members of a group start its
// collectives in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual Topology topology() const = 0;
  // A wait that takes longer stops the job, with an error that names the late ranks.
  virtual void set_timeout(Seconds timeout) = 0;

  // Announces a group other than the world, before its first collective. All ranks call this
  // together, each with its own group of one partition.
  virtual void split(RankGroup /*own*/) {}

  // Until the wait, both buffers must stay alive, the input unchanged and the output untouched.
  [[nodiscard]] virtual Ticket start(const Collective& collective) = 0;
  // Once for each ticket. A CommunicationError implies `abort`.
  virtual void wait(Ticket ticket) = 0;
  // Gives up everything in flight, so that its buffers may be freed. Later collectives fail.
  virtual void abort() noexcept = 0;

  RankGroup world() const { return {.size = topology().ranks}; }
  void run(const Collective& collective) { wait(start(collective)); }
};

}  // namespace shardsim
