#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace shardsim::mpi {

using Bytes = std::vector<std::byte>;

// Bytes to be sent, and what keeps them alive. MPI cannot take a send back, so it must never be
// given a buffer that an aborted job may free.
struct Payload {
  Payload() = default;
  explicit Payload(Bytes whole)
      : owner(std::make_shared<const Bytes>(std::move(whole))), bytes(*owner) {}

  Payload part(int64_t offset_bytes, int64_t size_bytes) const;

  std::shared_ptr<const Bytes> owner;
  std::span<const std::byte> bytes;
};

struct Message {
  int from = 0;
  Bytes header;
  Bytes payload;
};

// Keeps unrelated conversations apart.
enum class Channel : int64_t {};

// The processes that mpirun started, and messages of any size between them. Those from one process
// to another arrive in order, whatever their channels. No call blocks, so messages move only while
// both sides keep calling. Thread-safe. A process has one at most.
class World {
 public:
  // MPI counts in `int`, so a payload travels in chunks of this size at most.
  static constexpr int64_t default_chunk_bytes = int64_t{1} << 30;

  // Initialises MPI, unless the program has. Collective, as is the destructor.
  explicit World(int64_t chunk_bytes = default_chunk_bytes);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  // Whether mpirun or a scheduler started this process.
  static bool is_launched();

  int rank() const { return rank_; }
  int size() const { return size_; }
  int rank_on_host() const { return rank_on_host_; }
  int ranks_on_host() const { return ranks_on_host_; }
  int ranks_on_first_host() const { return ranks_on_first_host_; }

  // The result expires once the message has left.
  std::weak_ptr<const void> send(int to, Channel channel, const Bytes& header,
                                 Payload payload = {});
  std::optional<Message> receive(Channel channel);
  // Drops what has come, and what comes later.
  void close(Channel channel);
  // Whether a message is on its way in or out.
  bool is_busy() const;

  // A sign of life, which does not queue behind messages.
  void ping(int to);
  // Whether any have come since the last call.
  bool take_pings();

  // Makes the destructor wait for nobody. mpirun then ends the job when this process exits.
  void abandon();
  // Ends every process of the job.
  [[noreturn]] void abort(int exit_code);

 private:
  struct State;

  std::unique_ptr<State> state_;
  int rank_ = 0;
  int size_ = 1;
  int rank_on_host_ = 0;
  int ranks_on_host_ = 1;
  int ranks_on_first_host_ = 1;
};

// The pauses of a loop that polls. They grow, so that idle ranks leave the cores to the others.
class Backoff {
 public:
  explicit Backoff(const World& world) : world_(world) {}

  void pause();
  void reset() { idle_polls_ = 0; }

 private:
  const World& world_;
  int idle_polls_ = 0;
};

}  // namespace shardsim::mpi
