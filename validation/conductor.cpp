#include "validation/conductor.h"

#include <deque>

#include "engine/mpi/stopwatch.h"
#include "scenarios/recorder.h"
#include "sim/faults/injector.h"
#include "support/text.h"
#include "validation/remote_disk.h"
#include "validation/transcript.h"

namespace shardsim::validation {
namespace {

using scenarios::Observation;
using sim::Incident;

// As in the simulator, these are causes: a rank that stopped because another failed is not listed.
std::vector<Incident> incidents_of(std::span<const Outcome> outcomes) {
  std::vector<Incident> incidents;
  const auto add = [&](Incident::Kind kind, int rank, const std::string& whole) {
    const std::string message = sim::without_stack_trace(whole);
    auto same = std::ranges::find(incidents, message, &Incident::message);
    if (same == incidents.end()) same = incidents.insert(same, {kind, {}, "", message});
    same->ranks.push_back(rank);
  };
  for (int rank = 0; rank < std::ssize(outcomes); ++rank) {
    const auto& [own, strikes, stop, misuse] = outcomes[rank];
    if (!misuse.empty()) {
      add(Incident::Kind::buffer, rank, misuse);
    } else if (!own.finished && !stop) {
      add(Incident::Kind::error, rank, own.error);
    }
  }
  const auto stopped =
      std::ranges::find_if(outcomes, [](const Outcome& each) { return each.stop.has_value(); });
  if (!incidents.empty() || stopped == outcomes.end()) return incidents;
  constexpr std::array kinds{Incident::Kind::error, Incident::Kind::mismatch, Incident::Kind::hang,
                             Incident::Kind::hang};
  const auto& [cause, culprits, message] = *stopped->stop;
  return {{kinds.at(static_cast<size_t>(cause)), culprits, "", message}};
}

class ProcessSite final : public scenarios::Site {
 public:
  ProcessSite(Conductor& conductor, const Patience& patience)
      : conductor_(conductor), world_(conductor.backend().world), patience_(patience) {}

  Storage& storage() override { return disk_; }

  void launch(const scenarios::Job& job, const formats::Location& dp_location) override {
    if (job.dp() > world_.size()) {
      throw formats::InputError(
          dp_location,
          concat("dp ", job.dp(), " needs as many processes, and there are ", world_.size()));
    }
    const Launch launch{conductor_.new_job_channel(), job.dp(), job.config.zero.hpz,
                        models::structure_of(job.model)};
    conductor_.command(Command::launch, encode(launch), world_.size());
  }

  Observation carry_out(const scenarios::Order& order, const scenarios::Job& job,
                        const scenarios::Supplies& supplies,
                        scenarios::UseListener* listener) override {
    scenarios::Recording recording;
    recording.begin(job, listener);
    std::vector<sim::MemoryUsage> usages(job.dp());
    std::deque<scenarios::Recorder> recorders;
    for (int rank = 0; rank < job.dp(); ++rank) {
      recorders.emplace_back(rank, usages[rank], recording);
    }
    DiskServer disk_server(world_, disk_);

    std::vector<Outcome> outcomes = conductor_.command(
        Command::carry_out, encode(Assignment{order, job.step, job.cursor, patience_}), job.dp(),
        [&](const mpi::Letter& letter) {
          if (Decoder(letter.header).take<Answer>() == Answer::disk_request) {
            return disk_server.answer(letter);
          }
          replay(letter.payload, {recorders[letter.from], usages[letter.from], supplies.take});
        });
    Observation& observed = recording.observation;
    observed.incidents = incidents_of(outcomes);
    if (!observed.incidents.empty()) outcomes = conductor_.command(Command::meet, {}, job.dp());
    for (int rank = 0; rank < job.dp(); ++rank) merge(std::move(outcomes[rank]), rank, observed);
    sim::strike_disk(observed.strikes, disk_, Random(job.seed));
    return std::move(observed);
  }

 private:
  static void merge(Outcome outcome, int rank, Observation& observed) {
    scenarios::RankObservation& own = observed.ranks[rank];
    outcome.own.requests = std::move(own.requests);
    outcome.own.cache_peak = own.cache_peak;
    outcome.own.events = own.events;
    own = std::move(outcome.own);
    for (const scenarios::Started& started : own.trace) observed.traffic += started.traffic;
    observed.collectives += std::ssize(own.trace);
    std::ranges::copy(outcome.strikes, std::back_inserter(observed.strikes));
  }

  Conductor& conductor_;
  mpi::World& world_;
  const Patience& patience_;
  sim::Disk disk_;
};

}  // namespace

std::unique_ptr<scenarios::Site> Conductor::open_site(const Source& source,
                                                      const Patience& patience) {
  command(Command::read, encode(source), backend_.world.size());
  return std::make_unique<ProcessSite>(*this, patience);
}

void Conductor::dismiss() {
  // A job without ranks, which shows that every process is still there.
  command(Command::launch, encode(Launch{.dp = 0}), backend_.world.size());
  for (int server = 0; server < backend_.world.size(); ++server) {
    backend_.world.send(server, to_servers, encode(Command::dismiss));
  }
}

// Once one rank is through, the others have nothing long left to wait for but a time-out.
std::vector<Outcome> Conductor::command(Command command, mpi::Bytes payload, int servers,
                                        const Listener& listener) {
  mpi::World& world = backend_.world;
  const mpi::Parcel parcel(std::move(payload));
  std::vector<int> busy;
  for (int server = 0; server < servers; ++server) {
    world.send(server, to_servers, encode(command), parcel);
    busy.push_back(server);
  }
  std::vector<Outcome> outcomes(servers);
  const Seconds limit = 3 * backend_.timeout + Seconds(10);
  mpi::Stopwatch silence;
  for (mpi::Backoff backoff(world); !busy.empty();) {
    const std::optional<mpi::Letter> letter = world.receive(to_conductor);
    if (!letter) {
      if (silence.read() > limit && command != Command::read && std::ssize(busy) < servers) {
        throw mpi::JobStopped({mpi::Stop::Cause::timeout, busy,
                               concat(format_ranks(busy), " did not finish within ", limit.count(),
                                      " s of the others")});
      }
      backoff.pause();
      continue;
    }
    silence = {};
    backoff.reset();
    if (Decoder(letter->header).take<Answer>() != Answer::outcome) {
      listener(*letter);
    } else {
      outcomes[letter->from] = decode_outcome(letter->payload);
      std::erase(busy, letter->from);
    }
  }
  return outcomes;
}

}  // namespace shardsim::validation
