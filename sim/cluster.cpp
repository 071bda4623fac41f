#include "sim/cluster.h"

#include <deque>
#include <map>
#include <stdexcept>
#include <tuple>

#include "sim/diagnosis.h"
#include "sim/endpoint.h"
#include "support/text.h"

namespace shardsim::sim {
namespace {

void run_task(const std::function<void(const Platform&)>& task, Endpoint& endpoint,
              Storage* storage) noexcept {
  try {
    task({.communicator = endpoint, .memory = endpoint.memory(), .storage = storage});
  } catch (const std::exception& error) {
    // LibTorch appends a stack trace, which differs from build to build.
    const std::string_view message = error.what();
    endpoint.report(Incident::Kind::error,
                    std::string(message.substr(0, message.find("\nException raised from"))));
  } catch (...) {
    endpoint.report(Incident::Kind::error, "an exception of an unknown type was thrown");
  }
  endpoint.finish();
}

// Equal incidents fold into one, with all their ranks.
std::vector<Incident> take_incidents(std::deque<Endpoint>& endpoints) {
  std::vector<Incident> incidents;
  std::map<std::tuple<Incident::Kind, std::string, std::string>, size_t> positions;
  for (Endpoint& endpoint : endpoints) {
    if (std::optional<Incident> incident = endpoint.take_incident()) {
      const auto [position, is_new] = positions.try_emplace(
          {incident->kind, incident->parameter, incident->message}, incidents.size());
      if (is_new) {
        incidents.push_back(std::move(*incident));
      } else {
        incidents[position->second].ranks.push_back(endpoint.rank());
      }
    }
  }
  return incidents;
}

}  // namespace

struct Cluster::State {
  explicit State(const ClusterOptions& options)
      : scheduler(options.topology.ranks, options.jobs),
        network(options.topology, scheduler),
        storage(options.storage) {
    for (int rank = 0; rank < options.topology.ranks; ++rank) {
      endpoints.emplace_back(rank, network, Poison(options.seed));
    }
  }

  Scheduler scheduler;
  Network network;
  Storage* storage;
  std::deque<Endpoint> endpoints;
  bool stopped = false;
};

Cluster::Cluster(const ClusterOptions& options) {
  const auto [ranks, ranks_per_node] = options.topology;
  if (ranks < 1 || ranks > max_ranks || ranks_per_node < 1 || options.jobs < 1) {
    throw std::invalid_argument(concat("a cluster takes 1 to ", max_ranks,
                                       " ranks, and at least 1 rank per node and 1 job; found ",
                                       ranks, ", ", ranks_per_node, " and ", options.jobs));
  }
  state_ = std::make_unique<State>(options);
}

Cluster::~Cluster() = default;

// Nothing is judged until every rank has gone as far as it can. That state is the same under any
// schedule, so the incidents are too.
Outcome Cluster::run(const std::function<void(const Platform&)>& task) {
  State& state = *state_;
  state.scheduler.start([&](int rank) { run_task(task, state.endpoints[rank], state.storage); });
  const std::vector<int> blocked = state.scheduler.settle();

  Outcome outcome{take_incidents(state.endpoints), state.network.take_traffic(),
                  state.network.take_joins()};
  if (outcome.incidents.empty() && !state.stopped && !state.network.stuck().empty()) {
    outcome.incidents.push_back(diagnose(state.network.stuck()));
  }
  if (!outcome.incidents.empty()) {
    state.stopped = true;
    state.network.stop();
    state.scheduler.wake(blocked);
    state.scheduler.settle();
    take_incidents(state.endpoints);  // Consequences.
  }
  return outcome;
}

const MemoryUsage& Cluster::memory_usage(int rank) const {
  return state_->endpoints.at(rank).memory().usage();
}

void Cluster::note_read(int rank, std::span<const std::byte> bytes, std::string_view parameter) {
  state_->endpoints.at(rank).note_read(bytes, parameter);
}

}  // namespace shardsim::sim
