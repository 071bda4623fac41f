#include "harness/targets/python/process_job.h"

#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "harness/targets/engine/rank.h"
#include "harness/targets/python/quantizer.h"
#include "sim/poison.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

constexpr size_t max_shown_stacks = 4;

// With which a rank's process ended of its own accord.
class LastWords : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The process is waiting for an answer. It gives its stack, and exits.
std::string stop(const Channel& channel) {
  try {
    channel.send({{"stop", true}});
    return channel.receive().fields.value("text", "");
  } catch (const ChannelLost&) {
    return "";
  }
}

// Of a process that is busy. Empty if it is inside one long call.
std::string interrupt(const ForkServer::Process& process) {
  try {
    process.channel.set_timeout(Seconds(2));
    kill(process.id, SIGUSR2);
    const Message last = process.channel.receive();
    return last.action() == "stack" ? last.text("text") : "";
  } catch (const ChannelLost&) {
    return "";
  }
}

}  // namespace

ProcessJob::ProcessJob(ForkServer& host, ProcessJobOptions options, sim::Injector* injector,
                       const std::function<Observer&(int rank)>& observer_of)
    : host_(host),
      options_(std::move(options)),
      injector_(injector),
      cluster_({.topology = options_.topology,
                .jobs = options_.jobs,
                .seed = options_.poison_seed,
                .flights_outlive_tasks = true,
                .running = options_.real_ranks}) {
  const std::vector<int>& real = options_.real_ranks;
  for (int rank = 0; rank < options_.topology.ranks; ++rank) {
    if (!real.empty() && !std::ranges::binary_search(real, rank)) continue;
    sim::Trigger* trigger = injector != nullptr ? injector->trigger_of(rank) : nullptr;
    ForkServer::Process process =
        host.fork({{"role", options_.role},
                   {"rank", rank},
                   {"ranks", options_.topology.ranks},
                   {"processes", real.empty() ? options_.topology.ranks : std::ssize(real)},
                   {"ranks_per_node", options_.topology.ranks_per_node},
                   {"poison", sim::Poison(options_.poison_seed).byte()},
                   {"has_faults", trigger != nullptr}});
    process.channel.set_timeout(options_.timeout);
    members_.try_emplace(rank, std::move(process), observer_of(rank), trigger);
  }
}

ProcessJob::~ProcessJob() {
  try {
    host_.clear();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its ranks died with it.
  }
}

void ProcessJob::run(const Errand& errand, Observation& observed) {
  sim::Outcome outcome = cluster_.run([&](const Platform& simulated) {
    const int rank = simulated.communicator.rank();
    try {
      act_for(members_.at(rank), simulated, errand);
      observed.ranks[rank].finished = true;
    } catch (const std::exception& error) {
      observed.ranks[rank].error = error.what();
      throw;
    }
  });
  for (const auto& [rank, member] : members_) {
    if (!member.refusal.empty()) {
      throw RefusedConfig(concat("DeepSpeed ", host_.version_of("deepspeed"),
                                 " refuses the configuration: ", member.refusal));
    }
    if (!member.unsupported.empty()) throw Unsupported(member.unsupported);
  }
  observed.incidents = std::move(outcome.incidents);
  observed.stand_ins = options_.topology.ranks - static_cast<int>(members_.size());
  observed.traffic = outcome.traffic;
  observed.collectives = outcome.collectives;
  outcome.journals[0].memory.clear();  // That is the relay's, and not the process's.
  observed.journals = std::make_shared<std::vector<sim::Journal>>(std::move(outcome.journals));
  if (injector_ != nullptr) observed.fired = injector_->fired();
  if (observed.incidents.empty()) return;
  for (auto& [rank, member] : members_) {
    const bool is_paused = options_.may_exit && observed.ranks[rank].finished && !member.is_retired;
    if (is_paused) member.stack = stop(member.process.channel);
  }
  fold_errors(observed.incidents);
  for (sim::Incident& incident : observed.incidents) locate(incident);
  cluster_.run([&](const Platform& simulated) {
    Rank::meet_the_others(simulated.communicator, observed.ranks[simulated.communicator.rank()]);
  });
}

void ProcessJob::retire(int rank, std::string place) {
  Member& member = members_.at(rank);
  member.is_retired = true;
  member.stack = std::move(place);
}

void ProcessJob::act_for(Member& member, const Platform& simulated, const Errand& errand) {
  if (member.is_retired) return;
  if (!member.platform) {
    Platform real = simulated;
    real.observer = &member.observer;
    member.platform.emplace(
        member.trigger != nullptr ? member.faulty.emplace(real, *member.trigger).platform() : real);
    member.platform->communicator.set_timeout(options_.timeout);
    member.relay.emplace(*member.platform, groups_);
  }
  try {
    serve(member, errand);
  } catch (const ChannelLost& loss) {
    mourn(member, loss);
  } catch (const LastWords&) {
    throw;
  } catch (const std::exception&) {
    member.stack = stop(member.process.channel);
    throw;
  }
}

void ProcessJob::serve(Member& member, const Errand& errand) {
  const Channel& channel = member.process.channel;
  const int rank = member.platform->communicator.rank();
  channel.send(errand.order(rank));
  while (true) {
    const Message message = channel.receive();
    if (member.relay->serve(message, channel)) continue;
    if (serve_quantizer(message, channel)) {
      used_quantizer_ = true;
      continue;
    }
    if (message.action() == "unsupported") member.unsupported = message.text("message");
    if (message.action() == "refused") member.refusal = message.text("message");
    if (!member.unsupported.empty() || !member.refusal.empty() || message.action() == "error") {
      member.parameter = message.fields.value("parameter", "");
      member.origin = message.fields.value("origin", "");
      throw LastWords(message.text("message"));
    }
    hear(member, errand, message);
    if (message.action() == "done") return;
  }
}

// Faults are runtime errors. Any other means that we did not understand our own message.
void ProcessJob::hear(Member& member, const Errand& errand, const Message& message) {
  try {
    errand.hear(member.platform->communicator.rank(), message, member.process.channel,
                *member.platform->observer);
  } catch (const std::runtime_error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    member.unsupported = concat("shardsim's own code failed on a rank's '", message.action(),
                                "', which says nothing of the job: ", error.what());
    throw;
  }
}

void ProcessJob::mourn(Member& member, const ChannelLost& loss) {
  const std::string stack = loss.timed_out ? interrupt(member.process) : "";
  const int status = host_.reap(member.process.id);
  if (loss.timed_out) {
    throw LastWords(concat("its process neither ended nor reached a collective within ",
                           options_.timeout.count(), " s", stack));
  }
  if (options_.may_exit && status == 0) {
    return retire(member.platform->communicator.rank(), "\n  the exit of its process");
  }
  if (!WIFSIGNALED(status)) {
    throw LastWords(concat("its process exited with status ", WEXITSTATUS(status)));
  }
  const char* name = sigabbrev_np(WTERMSIG(status));
  throw LastWords(name != nullptr ? concat("its process died of SIG", name)
                                  : concat("its process died of signal ", WTERMSIG(status)));
}

// An error's text often has the rank in it, or a value that differs by rank.
void ProcessJob::fold_errors(std::vector<sim::Incident>& incidents) const {
  std::vector<sim::Incident> folded;
  std::map<std::string, size_t> positions;
  std::set<size_t> differing;
  for (sim::Incident& incident : incidents) {
    const std::string& origin = members_.at(incident.ranks[0]).origin;
    if (incident.kind == sim::Incident::Kind::error && !origin.empty()) {
      const auto [first, is_new] = positions.try_emplace(origin, folded.size());
      if (!is_new) {
        std::ranges::copy(incident.ranks, std::back_inserter(folded[first->second].ranks));
        differing.insert(first->second);
        continue;
      }
    }
    folded.push_back(std::move(incident));
  }
  for (const size_t position : differing) {
    sim::Incident& incident = folded[position];
    std::ranges::sort(incident.ranks);
    incident.message +=
        concat("\nthe text differs by rank; this is rank ", incident.ranks[0], "'s");
  }
  incidents = std::move(folded);
}

// Says where the ranks stood: the culprits first, and ranks with one stack together.
void ProcessJob::locate(sim::Incident& incident) const {
  using Kind = sim::Incident::Kind;
  if (incident.kind == Kind::error) {
    incident.parameter = members_.at(incident.ranks[0]).parameter;
    return;
  }
  std::map<std::pair<bool, std::string>, std::vector<int>> ranks_by_stack;
  for (const auto& [rank, member] : members_) {
    const bool is_culprit = std::ranges::binary_search(incident.ranks, rank);
    if (member.stack.empty() || (incident.kind == Kind::buffer && !is_culprit)) continue;
    ranks_by_stack[{!is_culprit, member.stack}].push_back(rank);
  }
  size_t shown = 0;
  for (const auto& [key, ranks] : ranks_by_stack) {
    if (++shown > max_shown_stacks) {
      incident.message +=
          concat("\nand ",
                 count_of(std::ssize(ranks_by_stack) - int64_t{max_shown_stacks}, "other stack"));
      break;
    }
    incident.message += concat("\n", format_ranks(ranks), " stopped at", key.second);
  }
}

}  // namespace shardsim::harness::python
