// A message is an envelope, which holds the header and a small payload, and then the chunks of a
// large one. MPI's errors keep their default, which is to end the job.
#include "engine/mpi/world.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "support/archive.h"

namespace shardsim::mpi {
namespace {

constexpr int envelope_tag = 0;
constexpr int payload_tag = 1;
constexpr int ping_tag = 2;
constexpr int64_t max_enclosed_bytes = 2048;

using Requests = std::vector<MPI_Request>;

bool have_finished(Requests& requests) {
  int finished = 0;
  MPI_Testall(static_cast<int>(requests.size()), requests.data(), &finished, MPI_STATUSES_IGNORE);
  return finished != 0;
}

struct Outgoing {
  Bytes envelope;
  Payload payload;
  Requests requests;
};

struct Incoming {
  Bytes envelope;  // Empty once it has been opened.
  Channel channel{};
  Message message;
  Requests requests;
};

}  // namespace

struct World::State {
  // Calls `post` with each message of a payload.
  template <typename Byte, typename Post>
  void in_chunks(std::span<Byte> payload, Requests& requests, const Post& post) const {
    for (int64_t at = 0; at < std::ssize(payload); at += chunk_bytes) {
      const auto count = static_cast<int>(std::min(chunk_bytes, std::ssize(payload) - at));
      post(payload.data() + at, count, &requests.emplace_back());
    }
  }

  void progress() {
    outgoing.remove_if([](const auto& message) { return have_finished(message->requests); });
    accept_envelopes();
    for (auto& [from, queue] : incoming) {
      while (!queue.empty() && advance(queue.front())) {
        Incoming& whole = queue.front();
        if (!closed.contains(whole.channel)) {
          arrived[whole.channel].push_back(std::move(whole.message));
        }
        queue.pop_front();
      }
    }
    std::erase_if(incoming, [](const auto& entry) { return entry.second.empty(); });
  }

  void accept_envelopes() {
    while (true) {
      int found = 0;
      MPI_Message message = MPI_MESSAGE_NULL;
      MPI_Status status;
      MPI_Improbe(MPI_ANY_SOURCE, envelope_tag, communicator, &found, &message, &status);
      if (found == 0) return;
      int count = 0;
      MPI_Get_count(&status, MPI_BYTE, &count);
      Incoming& next = incoming[status.MPI_SOURCE].emplace_back(
          Incoming{.envelope = Bytes(count), .message = {.from = status.MPI_SOURCE}});
      MPI_Imrecv(next.envelope.data(), count, MPI_BYTE, &message, &next.requests.emplace_back());
    }
  }

  // True once the message is whole.
  bool advance(Incoming& next) const {
    if (!have_finished(next.requests)) return false;
    if (next.envelope.empty()) return true;
    Message& message = next.message;
    int64_t following_bytes = 0;
    Decoder(std::exchange(next.envelope, {}))(next.channel, message.header, message.payload,
                                              following_bytes);
    if (following_bytes == 0) return true;
    message.payload.resize(following_bytes);
    in_chunks(std::span(message.payload), next.requests,
              [&](void* data, int count, MPI_Request* request) {
                MPI_Irecv(data, count, MPI_BYTE, message.from, payload_tag, communicator, request);
              });
    return have_finished(next.requests);
  }

  int64_t chunk_bytes = 0;
  bool owns_mpi = false;
  bool abandoned = false;
  MPI_Comm communicator = MPI_COMM_NULL;

  std::mutex mutex;  // Guards the rest, and every call of MPI.
  std::list<std::shared_ptr<Outgoing>> outgoing;
  std::map<int, std::deque<Incoming>> incoming;
  std::map<Channel, std::deque<Message>> arrived;
  std::set<Channel> closed;
};

Payload Payload::part(int64_t offset_bytes, int64_t size_bytes) const {
  Payload smaller = *this;
  smaller.bytes = bytes.subspan(offset_bytes, size_bytes);
  return smaller;
}

World::World(int64_t chunk_bytes) : state_(std::make_unique<State>()) {
  state_->chunk_bytes = std::clamp<int64_t>(chunk_bytes, 1, default_chunk_bytes);
  int initialised = 0;
  int finalised = 0;
  MPI_Initialized(&initialised);
  MPI_Finalized(&finalised);
  if (finalised != 0) throw std::logic_error("MPI has been finalised, and cannot start again");
  state_->owns_mpi = initialised == 0;
  int threads = 0;
  if (state_->owns_mpi) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threads);
  MPI_Comm_dup(MPI_COMM_WORLD, &state_->communicator);
  MPI_Comm_rank(state_->communicator, &rank_);
  MPI_Comm_size(state_->communicator, &size_);

  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(state_->communicator, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &rank_on_host_);
  MPI_Comm_size(host, &ranks_on_host_);
  MPI_Comm_free(&host);
  ranks_on_first_host_ = ranks_on_host_;
  MPI_Bcast(&ranks_on_first_host_, 1, MPI_INT, 0, state_->communicator);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only a message that MPI has garbled could throw.
World::~World() {
  if (state_->abandoned) {
    // MPI may still be using the messages' buffers.
    [[maybe_unused]] const State* kept = state_.release();
    return;
  }
  const auto progress_until = [&](const auto& is_done) {
    for (Backoff backoff(*this); state_->progress(), !is_done();) backoff.pause();
  };
  progress_until([&] { return state_->outgoing.empty(); });
  Requests barrier(1);
  MPI_Ibarrier(state_->communicator, barrier.data());
  progress_until([&] { return have_finished(barrier) && state_->incoming.empty(); });
  MPI_Comm_free(&state_->communicator);
  if (state_->owns_mpi) MPI_Finalize();
}

bool World::is_launched() {
  return std::ranges::any_of(
      std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"}, [](const char* name) {
        return std::getenv(name) != nullptr;  // NOLINT(concurrency-mt-unsafe): nothing sets them.
      });
}

std::weak_ptr<const void> World::send(int to, Channel channel, const Bytes& header,
                                      Payload payload) {
  const auto message = std::make_shared<Outgoing>();
  const int64_t size_bytes = std::ssize(payload.bytes);
  if (size_bytes <= std::min(max_enclosed_bytes, state_->chunk_bytes)) {
    message->envelope = encode(channel, header, payload.bytes, int64_t{0});
  } else {
    message->envelope = encode(channel, header, Bytes(), size_bytes);
    message->payload = std::move(payload);
  }
  const std::scoped_lock lock(state_->mutex);
  MPI_Isend(message->envelope.data(), static_cast<int>(message->envelope.size()), MPI_BYTE, to,
            envelope_tag, state_->communicator, &message->requests.emplace_back());
  state_->in_chunks(message->payload.bytes, message->requests,
                    [&](const void* data, int count, MPI_Request* request) {
                      MPI_Isend(data, count, MPI_BYTE, to, payload_tag, state_->communicator,
                                request);
                    });
  state_->outgoing.push_back(message);
  return message;
}

std::optional<Message> World::receive(Channel channel) {
  const std::scoped_lock lock(state_->mutex);
  std::deque<Message>& queue = state_->arrived[channel];
  if (queue.empty()) state_->progress();
  if (queue.empty()) return std::nullopt;
  Message message = std::move(queue.front());
  queue.pop_front();
  return message;
}

void World::close(Channel channel) {
  const std::scoped_lock lock(state_->mutex);
  state_->closed.insert(channel);
  state_->arrived.erase(channel);
}

bool World::is_busy() const {
  const std::scoped_lock lock(state_->mutex);
  return !state_->outgoing.empty() || !state_->incoming.empty();
}

void World::ping(int to) {
  const std::scoped_lock lock(state_->mutex);
  const auto& empty = state_->outgoing.emplace_back(std::make_shared<Outgoing>());
  MPI_Isend(nullptr, 0, MPI_BYTE, to, ping_tag, state_->communicator,
            &empty->requests.emplace_back());
}

bool World::take_pings() {
  const std::scoped_lock lock(state_->mutex);
  for (bool any = false;; any = true) {
    int found = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Improbe(MPI_ANY_SOURCE, ping_tag, state_->communicator, &found, &message,
                MPI_STATUS_IGNORE);
    if (found == 0) return any;
    MPI_Mrecv(nullptr, 0, MPI_BYTE, &message, MPI_STATUS_IGNORE);
  }
}

void World::abandon() {
  state_->abandoned = true;
}

void World::abort(int exit_code) {
  const std::scoped_lock lock(state_->mutex);
  MPI_Abort(MPI_COMM_WORLD, exit_code);
  std::_Exit(exit_code);
}

void Backoff::pause() {
  constexpr int eager_polls = 20;
  constexpr std::chrono::microseconds increment{10};
  constexpr int max_increments = 100;
  idle_polls_ = world_.is_busy() ? 0 : std::min(idle_polls_ + 1, eager_polls + max_increments);
  if (idle_polls_ <= eager_polls) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for((idle_polls_ - eager_polls) * increment);
  }
}

}  // namespace shardsim::mpi
