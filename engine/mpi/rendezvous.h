#pragma once

#include <functional>
#include <map>
#include <optional>

#include "engine/mpi/stop.h"
#include "engine/mpi/world.h"
#include "engine/platform/signature.h"

namespace shardsim::mpi {

// What the MPI and NCCL back ends share. At each collective, every member tells every other what it
// has started. So a disagreement is an error and not corruption, and a late rank has a name.
//
// As in the simulator, a wait fails only if it cannot succeed: ranks go as far as they can after
// one has left. The job is the first ranks of the world. One thread at a time may use this.
class Rendezvous {
 public:
  using Condition = std::function<bool()>;

  // The channel is the same on all ranks, and serves no other job.
  Rendezvous(World& world, Topology topology, Channel channel);
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;
  ~Rendezvous();

  int rank() const { return world_.rank(); }
  Topology topology() const { return topology_; }
  Seconds timeout() const { return timeout_; }
  void set_timeout(Seconds timeout) { timeout_ = timeout; }
  Seconds now() const { return std::chrono::steady_clock::now() - begin_; }
  bool has_stopped() const { return stop_.has_value(); }

  // These throw JobStopped, after which all later ones do.

  // `payload_for` gives the payload for each member, by rank.
  Ticket post(const Collective& collective, const std::function<Payload(int)>& payload_for = {});
  // Returns once the condition holds, which may depend on what the members do.
  void hold(Ticket ticket, const Condition& condition, Seconds already_waited = {});
  // Returns the members' payloads, in their order, once all have come and the condition holds.
  std::vector<Payload> await(Ticket ticket, const Condition& condition = [] { return true; });
  void sleep(Seconds duration);
  // `what` follows the rank's name. If another rank has left, that is taken to be the cause.
  [[noreturn]] void fail(const std::string& what);

  // The rest never throws JobStopped.

  // Keeps messages moving until the condition holds, which it says, or the time is up.
  bool poll(Seconds time_limit, const Condition& condition);
  // Tell the others that this rank has failed, or is through.
  void leave() noexcept;
  void end() noexcept;
  // After leaving: the other members' waits for these collectives must fail, whatever they get.
  void withdraw(const std::function<bool(Ticket)>& is_spoiled);

 private:
  using Key = std::pair<RankGroup, int64_t>;  // With the number of its earlier collectives.

  // By rank.
  struct Exchange {
    std::map<int, Signature> signatures;
    std::map<int, Payload> payloads;
    std::map<int, std::weak_ptr<const void>> sends;
    std::optional<int> withdrawn_by;
  };

  const Key& key_of(Ticket ticket) const;
  void collect();
  std::vector<int> awaited(const Key& key) const;
  void stop_if_another_has();
  void stop_if_hopeless(const Key& key);
  void answer_questions(const Key& key);
  [[noreturn]] void time_out(const Key& key);
  void tell_others(const Bytes& header);
  void leave(const Stop& stop);
  [[noreturn]] void stop(const Stop& stop);
  void throw_if_stopped() const;

  World& world_;
  Topology topology_;
  Channel channel_;
  Seconds timeout_{600};
  std::chrono::steady_clock::time_point begin_ = std::chrono::steady_clock::now();

  std::map<RankGroup, int64_t> started_by_group_;
  std::map<Key, Exchange> exchanges_;
  std::map<Ticket, Key> tickets_;
  int64_t issued_ = 0;

  std::map<int, Stop> departed_;

  std::vector<int> askers_;                  // They want to know whom this rank waits for.
  std::map<int, std::vector<int>> answers_;  // To its own question.
  std::optional<Stop> stop_;
};

}  // namespace shardsim::mpi
