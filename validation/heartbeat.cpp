#include "validation/heartbeat.h"

#include <condition_variable>

#include "engine/mpi/stopwatch.h"
#include "support/text.h"
#include "validation/protocol.h"

namespace shardsim::validation {
namespace {

// The rank before this one, once it has been silent for too long.
std::optional<int> watch(const Backend& backend, const std::stop_token& stop) {
  mpi::World& world = backend.world;
  const Seconds interval = std::min(backend.timeout / 20, Seconds(0.2));
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  for (mpi::Stopwatch silence; !stop.stop_requested();) {
    world.send((world.rank() + 1) % world.size(), heartbeats, {});
    while (world.receive(heartbeats)) silence = {};
    if (silence.read() > backend.timeout - 2 * interval) {
      return (world.rank() + world.size() - 1) % world.size();
    }
    stopped.wait_for(lock, stop, interval, [] { return false; });
  }
  return std::nullopt;
}

}  // namespace

Heartbeat::Heartbeat(const Backend& backend, std::function<void(const mpi::Stop&)> on_silence)
    : thread_([&backend, on_silence = std::move(on_silence)](const std::stop_token& stop) {
        if (const std::optional<int> late = watch(backend, stop)) {
          on_silence(
              {mpi::Stop::Cause::timeout,
               {*late},
               concat("rank ", *late, " did not answer within ", backend.timeout.count(), " s")});
        }
      }) {}

}  // namespace shardsim::validation
