#include "sim/cluster.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <stdexcept>
#include <tuple>

#include "sim/diagnosis.h"
#include "sim/endpoint.h"
#include "support/text.h"

namespace shardsim::sim {
namespace {

// NOLINTNEXTLINE(bugprone-exception-escape): only where the simulator breaks its own rules.
void run_task(const std::function<void(const Platform&)>& task, Endpoint& endpoint,
              const ClusterOptions& options) noexcept {
  endpoint.trace().clear();
  try {
    task({.communicator = endpoint,
          .memory = endpoint.memory(),
          .storage = options.storage,
          .clock = &endpoint});
  } catch (const std::exception& error) {
    endpoint.report(Incident::Kind::error, without_stack_trace(error.what()));
  } catch (...) {
    endpoint.report(Incident::Kind::error, "an exception of an unknown type was thrown");
  }
  endpoint.finish(options.flights_outlive_tasks);
}

// What the ranks that are left are told.
std::string reason_for(std::span<const Incident> incidents, Seconds timeout) {
  const Incident& first = incidents[0];
  const std::string culprit = concat("rank ", first.ranks[0]);
  if (first.kind == Incident::Kind::hang) {
    return concat(culprit, " did not answer within ", timeout.count(), " s; ", first.message);
  }
  return first.message.starts_with(culprit + " ") ? first.message
                                                  : concat(culprit, " failed: ", first.message);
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
      : scheduler(options.topology.ranks, options.jobs, options.running,
                  options.fibers != nullptr ? *options.fibers : own_fibers),
        network(options.topology, scheduler, options.running),
        options(options) {
    for (int rank = 0; rank < options.topology.ranks; ++rank) {
      endpoints.emplace_back(rank, network, Poison(options.seed));
    }
  }

  // Lets the ranks run, and the clock jump to the end of each sleep, until a wait would time out
  // first or a rank has failed. Returns those that are blocked then.
  std::vector<int> settle() {
    while (true) {
      std::vector<int> blocked = scheduler.settle();
      if (blocked.empty() || std::ranges::any_of(endpoints, &Endpoint::has_incident)) {
        return blocked;
      }
      const auto next = [&](int rank) {
        return std::pair(endpoints[rank].alarm(), !endpoints[rank].is_asleep());
      };
      const auto [time, times_out] = next(std::ranges::min(blocked, {}, next));
      if (std::isinf(time.count())) return blocked;
      network.advance_to(time);
      if (times_out) return blocked;
      std::erase_if(blocked,
                    [&](int rank) { return next(rank) != std::pair(network.now(), false); });
      scheduler.wake(blocked);
    }
  }

  Incident explain(std::span<const int> blocked) {
    const auto is_waiting = [&](int rank) {
      return !network.runs(rank) ||
             (std::ranges::binary_search(blocked, rank) && !endpoints[rank].is_asleep());
    };
    if (network.stuck().empty()) {
      return {Incident::Kind::hang, {blocked.begin(), blocked.end()}, "", "it never finishes"};
    }
    std::vector<const Trace*> traces;
    traces.reserve(endpoints.size());
    for (Endpoint& endpoint : endpoints) traces.push_back(&endpoint.trace());
    Incident incident = diagnose(network.stuck(), is_waiting, find_strays(traces));
    std::erase_if(incident.ranks, [&](int rank) { return !network.runs(rank); });
    return incident;
  }

  FiberPool own_fibers;
  Scheduler scheduler;
  Network network;
  ClusterOptions options;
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
  state.scheduler.start([&](int rank) { run_task(task, state.endpoints[rank], state.options); });
  const std::vector<int> blocked = state.settle();

  Outcome outcome{take_incidents(state.endpoints), state.network.take_traffic(),
                  state.network.take_joins()};
  if (outcome.incidents.empty() && !state.stopped &&
      (!blocked.empty() || !state.network.stuck().empty())) {
    outcome.incidents.push_back(state.explain(blocked));
  }
  if (!outcome.incidents.empty()) {
    if (!std::exchange(state.stopped, true)) {
      state.network.stop(reason_for(outcome.incidents, state.endpoints[0].timeout()));
    }
    state.scheduler.wake(blocked);
    state.scheduler.settle();
    take_incidents(state.endpoints);  // Consequences.
  }
  outcome.journals.reserve(state.endpoints.size());
  for (Endpoint& endpoint : state.endpoints) outcome.journals.push_back(endpoint.take_journal());
  return outcome;
}

const MemoryUsage& Cluster::memory_usage(int rank) const {
  return state_->endpoints.at(rank).memory().usage();
}

void Cluster::note_read(int rank, std::span<const std::byte> bytes, std::string_view parameter) {
  state_->endpoints.at(rank).note_read(bytes, parameter);
}

void Cluster::supply(int rank, Supply supply) {
  state_->endpoints.at(rank).supply(std::move(supply));
}

}  // namespace shardsim::sim
