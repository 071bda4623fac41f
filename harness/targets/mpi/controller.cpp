#include "harness/targets/mpi/controller.h"

#include <deque>

#include "engine/mpi/stopwatch.h"
#include "harness/observations/recorder.h"
#include "harness/targets/mpi/remote_disk.h"
#include "harness/targets/mpi/transcript.h"
#include "sim/faults/injector.h"
#include "support/text.h"

namespace shardsim::harness::validation {
namespace {

using sim::Incident;

// As in the simulator, these are causes: a rank that stopped because another failed is not listed.
std::vector<Incident> incidents_of(std::span<const RankResult> results) {
  std::vector<Incident> incidents;
  const auto add = [&](Incident::Kind kind, int rank, const std::string& whole) {
    const std::string message = sim::without_stack_trace(whole);
    auto same = std::ranges::find(incidents, message, &Incident::message);
    if (same == incidents.end()) same = incidents.insert(same, {kind, {}, "", message});
    same->ranks.push_back(rank);
  };
  for (int rank = 0; rank < std::ssize(results); ++rank) {
    const auto& [own, fired, stop, misuse] = results[rank];
    if (!misuse.empty()) {
      add(Incident::Kind::buffer, rank, misuse);
    } else if (!own.finished && !stop) {
      add(Incident::Kind::error, rank, own.error);
    }
  }
  const auto stopped =
      std::ranges::find_if(results, [](const RankResult& each) { return each.stop.has_value(); });
  if (!incidents.empty() || stopped == results.end()) return incidents;
  constexpr std::array kinds{Incident::Kind::error, Incident::Kind::mismatch, Incident::Kind::hang,
                             Incident::Kind::hang};
  const auto& [cause, culprits, message] = *stopped->stop;
  return {{kinds.at(static_cast<size_t>(cause)), culprits, "", message}};
}

class MpiRanks final : public RankPool {
 public:
  MpiRanks(Controller& controller, std::vector<sim::Fault> faults, const WaitLimit& wait_limit)
      : controller_(controller),
        world_(controller.backend().world),
        faults_(std::move(faults)),
        wait_limit_(wait_limit) {}

  Storage& storage() override { return disk_; }

  void launch(const Job& job, const formats::Location& dp_location) override {
    if (job.dp() > world_.size()) {
      throw formats::InputError(
          dp_location,
          concat("dp ", job.dp(), " needs as many processes, and there are ", world_.size()));
    }
    const Launch launch{controller_.new_job_channel(), job.dp(), job.config.zero.hpz,
                        models::structure_of(job.model)};
    controller_.request(Request::launch, encode(launch), world_.size());
  }

  Observation carry_out(const Command& command, const Job& job, const CommandData& data,
                        UseListener* listener) override {
    Recording recording;
    recording.begin(job, listener);
    std::vector<sim::MemoryUsage> usages(job.dp());
    std::deque<Recorder> recorders;
    for (int rank = 0; rank < job.dp(); ++rank) {
      recorders.emplace_back(rank, usages[rank], recording);
    }
    DiskServer disk_server(world_, disk_);

    std::vector<RankResult> results = controller_.request(
        Request::carry_out, encode(Assignment{command, job.step, job.cursor, wait_limit_}),
        job.dp(), [&](const mpi::Message& message) {
          if (Decoder(message.header).take<Answer>() == Answer::disk_request) {
            return disk_server.answer(message);
          }
          replay(message.payload, {recorders[message.from], usages[message.from], data.take});
        });
    Observation& observed = recording.observation;
    observed.incidents = incidents_of(results);
    if (!observed.incidents.empty()) results = controller_.request(Request::meet, {}, job.dp());
    for (int rank = 0; rank < job.dp(); ++rank) merge(std::move(results[rank]), rank, observed);
    for (sim::FiredFault& fired : observed.fired) fired.fault = faults_.at(fired.index);
    sim::apply_to_disk(observed.fired, disk_, Random(job.seed));
    return std::move(observed);
  }

 private:
  static void merge(RankResult result, int rank, Observation& observed) {
    RankObservation& own = observed.ranks[rank];
    result.own.requests = std::move(own.requests);
    result.own.cache_peak = own.cache_peak;
    result.own.events = own.events;
    own = std::move(result.own);
    for (const Started& started : own.trace) observed.traffic += started.traffic;
    observed.collectives += std::ssize(own.trace);
    std::ranges::copy(result.fired, std::back_inserter(observed.fired));
  }

  Controller& controller_;
  mpi::World& world_;
  std::vector<sim::Fault> faults_;
  const WaitLimit& wait_limit_;
  sim::Disk disk_;
};

}  // namespace

std::unique_ptr<RankPool> Controller::open_pool(const Source& source, const WaitLimit& wait_limit) {
  request(Request::read, encode(source), backend_.world.size());
  return std::make_unique<MpiRanks>(*this, source.read().faults.list, wait_limit);
}

void Controller::dismiss() {
  // A job without ranks, which shows that every process is still there.
  request(Request::launch, encode(Launch{.dp = 0}), backend_.world.size());
  for (int server = 0; server < backend_.world.size(); ++server) {
    backend_.world.send(server, to_servers, encode(Request::dismiss));
  }
}

// Once one rank is through, the others have nothing long left to wait for but a time-out.
std::vector<RankResult> Controller::request(Request request, mpi::Bytes payload, int servers,
                                            const Listener& listener) {
  mpi::World& world = backend_.world;
  const mpi::Payload shared(std::move(payload));
  std::vector<int> busy;
  for (int server = 0; server < servers; ++server) {
    world.send(server, to_servers, encode(request), shared);
    busy.push_back(server);
  }
  std::vector<RankResult> results(servers);
  const Seconds limit = 3 * backend_.timeout + Seconds(10);
  mpi::Stopwatch silence;
  for (mpi::Backoff backoff(world); !busy.empty();) {
    const std::optional<mpi::Message> message = world.receive(to_controller);
    if (!message) {
      if (silence.read() > limit && request != Request::read && std::ssize(busy) < servers) {
        throw mpi::JobStopped({mpi::Stop::Cause::timeout, busy,
                               concat(format_ranks(busy), " did not finish within ", limit.count(),
                                      " s of the others")});
      }
      backoff.pause();
      continue;
    }
    silence = {};
    backoff.reset();
    if (Decoder(message->header).take<Answer>() != Answer::result) {
      listener(*message);
    } else {
      results[message->from] = Decoder(message->payload).take<RankResult>();
      std::erase(busy, message->from);
    }
  }
  return results;
}

}  // namespace shardsim::harness::validation
