#include "engine/cuda/nccl_communicator.h"

#include <atomic>
#include <condition_variable>
#include <thread>

#include "engine/cuda/nccl_calls.h"
#include "engine/cuda/nccl_handles.h"
#include "support/archive.h"
#include "support/text.h"

namespace shardsim::cuda {
namespace {

// For what takes microseconds if the other ranks are there.
constexpr Seconds moment{1};
constexpr Seconds time_to_abort{10};
constexpr Seconds watchdog_interval{0.1};

class NcclCommunicator final : public mpi::Endpoint {
 public:
  NcclCommunicator(mpi::World& world, Topology topology, mpi::Channel channel,
                   const CudaDevice& device)
      : Endpoint(world, topology, channel),
        compute_(device.queue()),
        stream_(compute_.gpu(), /*priority=*/-1) {
    exclusively([&] { connect(); });
    watchdog_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  ~NcclCommunicator() override {
    watchdog_ = {};
    if (!flights_.empty() || rendezvous().has_stopped() || std::uncaught_exceptions() > 0) {
      shut_down();
    } else {
      rendezvous().end();
      handles_.destroy();
    }
  }

  void set_timeout(Seconds timeout) override {
    const auto turn = take_turn();
    Endpoint::set_timeout(timeout);
  }
  void sleep(Seconds duration) override {
    exclusively([&] { Endpoint::sleep(duration); });
  }
  bool has_stopped() const override {
    const auto turn = take_turn();
    return Endpoint::has_stopped();
  }
  void abort() noexcept override {
    const auto turn = take_turn();
    shut_down();
  }

  // Even a rank that has its group already takes part, since another may not have its own.
  void split(RankGroup own) override {
    if (own == world()) return;
    require_valid({.group = own}, rank(), topology());
    exclusively([&] {
      rendezvous().await(meet("a split of the ranks"));
      const Ticket ticket = meet("NCCL's split");
      ncclComm_t parent = by_group_.at(world());
      require(handles_.split(parent, own.first, rank()));
      rendezvous().await(ticket, [&] {
        return is_ready(parent) && handles_.newest() != nullptr && is_ready(handles_.newest());
      });
      by_group_.emplace(own, handles_.newest());
    });
  }

  Ticket start(const Collective& collective) override {
    require_valid(collective, rank(), topology());
    if (!by_group_.contains(collective.group)) {
      throw std::invalid_argument(Signature(collective).describe() +
                                  ": its group was not announced by `split`");
    }
    ncclComm_t communicator = by_group_.at(collective.group);
    Ticket ticket{};
    exclusively([&] {
      ticket = rendezvous().post(collective);
      // NCCL would drop an empty one. The exchange still makes it a barrier.
      if (collective.count > 0) {
        Event(compute_.stream()).hold_back(stream_.get());
        require(issue(collective, communicator, stream_.get()));
        // Only then is it in the stream. The first of its kind waits for the others to connect.
        const auto is_enqueued = [&] { return is_ready(communicator); };
        if (!rendezvous().poll(moment, is_enqueued)) rendezvous().hold(ticket, is_enqueued, moment);
      }
      flights_.try_emplace(ticket, communicator, stream_.get(), now());
    });
    return ticket;
  }

  void wait(Ticket ticket) override {
    exclusively([&] {
      rendezvous().await(ticket, [&] {
        const Flight& flight = flights_.at(ticket);
        return is_ready(flight.communicator) && flight.done.has_passed();
      });
      flights_.erase(ticket);
    });
  }

 private:
  struct Flight {
    Flight(ncclComm_t communicator, cudaStream_t stream, Seconds begin)
        : communicator(communicator), done(stream), landed(stream), begin(begin) {}

    ncclComm_t communicator;
    Event done;
    Flag landed;  // For when CUDA's calls may be blocked.
    Seconds begin;
  };

  // Makes the watchdog give way.
  std::unique_lock<std::mutex> take_turn() const {
    ++callers_;
    std::unique_lock turn(mutex_);
    --callers_;
    return turn;
  }

  void exclusively(const std::function<void()>& work) {
    const auto turn = take_turn();
    try {
      try {
        compute_.select();
        work();
      } catch (const Error& error) {
        rendezvous().fail(concat("lost its GPU: ", error.what()));
      }
    } catch (const CommunicationError&) {
      shut_down();
      throw;
    }
  }

  void require(ncclResult_t status) {
    if (status == ncclSuccess || status == ncclInProgress) return;
    const std::string detail = ncclGetLastError(nullptr);
    rendezvous().fail(concat("got an error from NCCL: ", ncclGetErrorString(status),
                             detail.empty() ? "" : "; ", detail));
  }

  bool is_ready(ncclComm_t communicator) {
    const ncclResult_t state = state_of(communicator);
    require(state);
    return state == ncclSuccess;
  }

  Ticket meet(std::string_view purpose, const mpi::Payload& shared = {}) {
    return rendezvous().post({.group = world(), .purpose = purpose},
                             [&](int /*member*/) { return shared; });
  }

  void connect() {
    ncclUniqueId id{};
    if (rank() == 0) require(ncclGetUniqueId(&id));
    Decoder(rendezvous().await(meet("NCCL's identifier", mpi::Payload(encode(id))))[0].bytes)(id);
    const Ticket ticket = meet("NCCL's start");
    require(handles_.init(topology().ranks, id, rank()));
    rendezvous().await(ticket, [&] { return is_ready(handles_.newest()); });
    by_group_.emplace(world(), handles_.newest());
  }

  void shut_down() noexcept {
    rendezvous().leave();
    if (std::exchange(is_shut_down_, true)) return;
    const auto all_landed = [&] {
      return std::ranges::all_of(flights_,
                                 [](const auto& each) { return each.second.landed.is_set(); });
    };
    // The others may need what this rank has started, to go as far as they can.
    rendezvous().poll(moment, all_landed);
    // An aborted kernel hands on whatever it holds, so another rank's event may pass on garbage.
    rendezvous().withdraw([&](Ticket ticket) {
      return !flights_.contains(ticket) || !flights_.at(ticket).landed.is_set();
    });
    handles_.abort();
    // The buffers may be freed only once NCCL's kernels have ended.
    rendezvous().poll(time_to_abort, all_landed);
  }

  // A collective that cannot finish also blocks CUDA's synchronising calls, which LibTorch makes.
  // The rank would then never reach its wait, so this thread waits in its place. It keeps out of
  // CUDA, whose lock the rank may be holding.
  void watch(const std::stop_token& stop) {
    cudaSetDevice(compute_.gpu());
    std::condition_variable_any stopped;
    std::unique_lock turn(mutex_);
    const auto is_over = [&] { return stop.stop_requested() || is_shut_down_; };
    try {
      while (!stopped.wait_for(turn, stop, watchdog_interval, is_over)) wait_for_overdue(stop);
    } catch (const CommunicationError&) {
      shut_down();  // The rank's next call throws it again.
    }
  }

  void wait_for_overdue(const std::stop_token& stop) {
    const Seconds time_limit = rendezvous().timeout() / 2;
    for (const auto& [ticket, flight] : flights_) {
      if (now() - flight.begin < time_limit) return;
      rendezvous().hold(
          ticket,
          [&, &own = flight] {
            return callers_ > 0 || stop.stop_requested() ||
                   (is_ready(own.communicator) && own.landed.is_set());
          },
          time_limit);
    }
  }

  const Queue& compute_;
  Stream stream_;
  std::map<RankGroup, ncclComm_t> by_group_;  // Only the rank's thread uses it.

  mutable std::atomic<int> callers_ = 0;
  mutable std::mutex mutex_;  // Guards the rest, the rendezvous, and every call of NCCL.
  NcclHandles handles_;
  std::map<Ticket, Flight> flights_;
  bool is_shut_down_ = false;
  std::jthread watchdog_;
};

}  // namespace

std::unique_ptr<mpi::Endpoint> join_nccl(mpi::World& world, Topology topology, mpi::Channel channel,
                                         const CudaDevice& device) {
  return std::make_unique<NcclCommunicator>(world, topology, channel, device);
}

}  // namespace shardsim::cuda
