#include "harness/targets/mpi/heartbeat.h"

#include <condition_variable>

#include "engine/mpi/stopwatch.h"
#include "harness/targets/mpi/protocol.h"

namespace shardsim::harness::validation {
namespace {

constexpr Seconds time_to_announce{5};

}  // namespace

JobEnd JobEnd::of(const std::exception& error) {
  if (const auto* stopped = dynamic_cast<const mpi::JobStopped*>(&error)) {
    return {Kind::lost_rank, stopped->stop()};
  }
  const bool is_bad_input = dynamic_cast<const formats::InputError*>(&error) != nullptr;
  return {is_bad_input ? Kind::bad_input : Kind::error,
          {.message = sim::without_stack_trace(error.what())}};
}

Heartbeat::Heartbeat(const Backend& backend, std::function<void()> on_beat, Announce announce)
    : backend_(backend),
      on_beat_(std::move(on_beat)),
      announce_(std::move(announce)),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Heartbeat::abort_job(const JobEnd& ending) {
  const std::scoped_lock first(aborting_);
  mpi::World& world = backend_.world;
  if (world.rank() != controller && std::ranges::count(ending.stop.culprits, controller) == 0) {
    world.send(controller, alarms, encode(ending.kind, ending.stop));
    mpi::Backoff backoff(world);
    for (mpi::Stopwatch waited; waited.read() < time_to_announce; backoff.pause()) {
      world.receive(alarms);
    }
  }
  world.abort(announce_(ending));
}

void Heartbeat::watch(const std::stop_token& stop) {
  mpi::World& world = backend_.world;
  const Seconds interval = std::min(backend_.timeout / 20, Seconds(0.2));
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  for (mpi::Stopwatch silence; !stop.stop_requested();) {
    if (world.rank() == controller) on_beat_();
    if (const std::optional<mpi::Message> alarm = world.receive(alarms)) {
      Decoder in(alarm->header);
      abort_job({in.take<JobEnd::Kind>(), in.take<mpi::Stop>()});
    }
    world.ping((world.rank() + 1) % world.size());
    if (world.take_pings()) silence = {};
    if (silence.read() > backend_.timeout - 2 * interval) {
      const int late = (world.rank() + world.size() - 1) % world.size();
      abort_job({JobEnd::Kind::lost_rank, mpi::Stop::late(late, backend_.timeout)});
    }
    stopped.wait_for(lock, stop, interval, [] { return false; });
  }
}

}  // namespace shardsim::harness::validation
