// The communicators are non-blocking, because only those can be aborted safely. So every call may
// return early, and must be polled to its end before the next, and before an event is recorded.
#include "engine/cuda/nccl_communicator.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <ranges>
#include <thread>

#include "engine/cuda/nccl_calls.h"
#include "support/text.h"

namespace shardsim::cuda {
namespace {

// Less than the time for which the other ranks wait for it.
constexpr Seconds drain_time{1};
constexpr Seconds finalise_time{10};
constexpr Seconds watchdog_interval{0.1};

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

ncclResult_t state_of(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t status = ncclCommGetAsyncError(communicator, &state);
  return status != ncclSuccess ? status : state;
}

// NCCL may write it from a thread of its own, after the call has returned.
ncclComm_t handle_in(ncclComm_t& slot) {
  return std::atomic_ref(slot).load();
}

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
    if (!flights_.empty() || meetings().has_stopped()) {
      shut_down();
    } else {
      disconnect();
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
      meetings().await(meet("a split of the ranks"));
      const Ticket ticket = meet("NCCL's split");
      ncclComm_t parent = by_group_.at(world());
      ncclComm_t& slot = communicators_.emplace_back();
      ncclConfig_t config = non_blocking();
      require(ncclCommSplit(parent, own.first, rank(), &slot, &config));
      meetings().await(
          ticket, [&] { return is_ready(parent) && handle_in(slot) != nullptr && is_ready(slot); });
      by_group_.emplace(own, slot);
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
      ticket = meetings().post(collective);
      // NCCL would drop an empty one. The meeting still makes it a barrier.
      if (collective.count > 0) {
        Event(compute_.stream()).hold_back(stream_.get());
        require(issue(collective, communicator, stream_.get()));
        meetings().hold(ticket, [&] { return is_ready(communicator); });
      }
      flights_.try_emplace(ticket, communicator, stream_.get(), now());
    });
    return ticket;
  }

  void wait(Ticket ticket) override {
    exclusively([&] {
      meetings().await(ticket, [&] { return has_landed(flights_.at(ticket)); });
      flights_.erase(ticket);
    });
  }

 private:
  struct Flight {
    Flight(ncclComm_t communicator, cudaStream_t stream, Seconds begin)
        : communicator(communicator), done(stream), begin(begin) {}

    ncclComm_t communicator;
    Event done;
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
    aborting_on_failure(work);
  }

  void aborting_on_failure(const std::function<void()>& work) {
    try {
      try {
        compute_.select();
        work();
      } catch (const Error& error) {
        meetings().fail(concat("lost its GPU: ", error.what()));
      }
    } catch (const CommunicationError&) {
      shut_down();
      throw;
    }
  }

  void require(ncclResult_t status) {
    if (status == ncclSuccess || status == ncclInProgress) return;
    const std::string detail = ncclGetLastError(nullptr);
    meetings().fail(concat("got an error from NCCL: ", ncclGetErrorString(status),
                           detail.empty() ? "" : "; ", detail));
  }

  bool is_ready(ncclComm_t communicator) {
    const ncclResult_t state = state_of(communicator);
    require(state);
    return state == ncclSuccess;
  }

  bool has_landed(const Flight& flight) {
    return is_ready(flight.communicator) && flight.done.has_passed();
  }

  Ticket meet(std::string_view purpose, const mpi::Parcel& parcel = {}) {
    return meetings().post({.group = world(), .purpose = purpose},
                           [&](int /*member*/) { return parcel; });
  }

  void connect() {
    ncclUniqueId id{};
    if (rank() == 0) require(ncclGetUniqueId(&id));
    Decoder(meetings().await(meet("NCCL's identifier", mpi::Parcel(encode(id))))[0].bytes)(id);
    const Ticket ticket = meet("NCCL's start");
    ncclComm_t& slot = communicators_.emplace_back();
    ncclConfig_t config = non_blocking();
    require(ncclCommInitRankConfig(&slot, topology().ranks, id, rank(), &config));
    meetings().await(ticket, [&] { return is_ready(slot); });
    by_group_.emplace(world(), slot);
  }

  bool poll_for(Seconds patience, const std::function<bool()>& condition) const {
    for (const Seconds end = now() + patience; !condition();
         std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      if (now() > end) return false;
    }
    return true;
  }

  void disconnect() {
    cudaSetDevice(compute_.gpu());
    for (ncclComm_t each : communicators_ | std::views::reverse) {
      ncclCommFinalize(each);
      poll_for(finalise_time, [&] { return state_of(each) != ncclInProgress; });
      if (state_of(each) == ncclSuccess) {
        ncclCommDestroy(each);
      } else {
        ncclCommAbort(each);
      }
    }
  }

  void shut_down() noexcept {
    meetings().leave();
    if (std::exchange(is_shut_down_, true)) return;
    cudaSetDevice(compute_.gpu());
    const auto is_idle = [&] { return cudaStreamQuery(stream_.get()) != cudaErrorNotReady; };
    // The others may need what this rank has started, to go as far as they can.
    poll_for(drain_time, is_idle);
    for (ncclComm_t& slot : communicators_ | std::views::reverse) {
      if (handle_in(slot) != nullptr) ncclCommAbort(slot);
    }
    // The buffers may be freed only once NCCL's kernels have ended.
    poll_for(finalise_time, is_idle);
    flights_.clear();
  }

  // A collective that cannot finish also blocks CUDA's synchronising calls, which LibTorch makes.
  // The rank would then never reach its wait, so this thread waits in its place.
  void watch(const std::stop_token& stop) {
    std::condition_variable_any stopped;
    std::unique_lock turn(mutex_);
    while (!stopped.wait_for(turn, stop, watchdog_interval,
                             [&] { return stop.stop_requested() || is_shut_down_; })) {
      try {
        if (!flights_.empty()) aborting_on_failure([&] { wait_for_overdue(stop); });
      } catch (const CommunicationError&) {
        return;  // The rank's next call throws it again.
      }
    }
  }

  void wait_for_overdue(const std::stop_token& stop) {
    for (const auto& [ticket, flight] : flights_) {
      const Seconds age = now() - flight.begin;
      if (age < meetings().timeout() / 2) return;
      meetings().hold(
          ticket, [&] { return callers_ > 0 || stop.stop_requested() || has_landed(flight); },
          std::min(age, meetings().timeout() / 2 + watchdog_interval));
    }
  }

  const Queue& compute_;
  Stream stream_;
  std::map<RankGroup, ncclComm_t> by_group_;  // Only the rank's thread uses it.

  mutable std::atomic<int> callers_ = 0;
  mutable std::mutex mutex_;  // Guards the rest, the meetings, and every call of NCCL.
  std::deque<ncclComm_t> communicators_;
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
