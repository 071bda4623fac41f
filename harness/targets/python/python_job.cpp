#include "harness/targets/python/python_job.h"

#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "harness/targets/python/messages.h"
#include "harness/targets/scenario_target.h"
#include "sim/poison.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

constexpr size_t max_shown_stacks = 4;
constexpr auto time_to_fail_too = std::chrono::seconds(5);

// With which a rank's process ended of its own accord.
class RankError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The process is waiting for an answer. It gives its stack, and exits.
std::string stop(const Channel& channel) {
  try {
    channel.send({{"do", "stop"}});
    return channel.receive().fields.value("text", "");
  } catch (const ChannelLost&) {
    return "";
  }
}

// Of a process that is busy. Empty if it is inside one long call.
std::string interrupt(const ForkServer::Child& process) {
  try {
    process.channel.set_timeout(Seconds(2));
    kill(process.id, SIGUSR2);
    const Message last = process.channel.receive();
    return last.action() == "stack" ? last.text("text") : "";
  } catch (const ChannelLost&) {
    return "";
  }
}

// Empty if the write is to succeed. The script gets the error, since it may catch it.
std::string error_of_write(sim::FaultyPlatform& platform, const std::string& file) {
  try {
    platform.pass({.call = sim::Call::create, .file = file});
    return "";
  } catch (const StorageError& error) {
    return error.what();
  }
}

}  // namespace

PythonJob::PythonJob(ForkServer& server, PythonJobOptions options, sim::Injector* injector)
    : server_(server),
      options_(std::move(options)),
      injector_(injector),
      cluster_({.topology = options_.topology,
                .jobs = server.is_simulated() ? options_.jobs : options_.topology.ranks,
                .seed = options_.poison_seed,
                .flights_outlive_tasks = true,
                .running = options_.real_ranks()}) {
  const std::vector<int> real = options_.real_ranks();
  const Json store = server.is_simulated() ? Json() : server.ask({{"do", "make_folder"}})["folder"];
  for (int rank = 0; rank < options_.topology.ranks; ++rank) {
    if (!real.empty() && !std::ranges::binary_search(real, rank)) continue;
    sim::Trigger* trigger = injector != nullptr ? injector->trigger_of(rank) : nullptr;
    ForkServer::Child process = server.fork({{"settings", options_.settings},
                                             {"rank", rank},
                                             {"ranks", options_.topology.ranks},
                                             {"real_ranks", real},
                                             {"ranks_per_node", options_.topology.ranks_per_node},
                                             {"poison", sim::Poison(options_.poison_seed).byte()},
                                             {"has_faults", trigger != nullptr},
                                             {"store_folder", store}});
    process.channel.set_timeout(options_.timeout);
    processes_.try_emplace(rank, std::move(process), Recorder(rank, no_memory_, recording_),
                           trigger);
  }
}

PythonJob::~PythonJob() {
  try {
    server_.clear();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its ranks died with it.
  }
}

Observation PythonJob::run(const Job& job, const std::function<Json(int rank)>& command_for,
                           UseListener* listener, Values values) {
  recording_.begin(job, listener);
  logs_.assign(job.dp(), {});
  values_ = std::move(values);
  Observation& observed = recording_.observation;
  for (auto& [rank, process] : processes_) process.is_busy = true;
  sim::Outcome outcome = cluster_.run([&](const Platform& simulated) {
    const int rank = simulated.communicator.rank();
    RankProcess& process = processes_.at(rank);
    noting_errors(observed.ranks[rank], [&] {
      try {
        run_rank(process, simulated, command_for(rank));
        process.is_busy = false;
      } catch (const std::exception&) {
        process.is_busy = false;
        if (!server_.is_simulated()) abandon_busy_ranks();
        throw;
      }
    });
    observed.ranks[rank].finished = true;
  });
  require_support();
  outcome.journals[0].memory.clear();  // That is the relay's, and not the process's.
  recording_.end(std::move(outcome));
  for (const Message& message : logs_[0].messages) add_stand_ins_shards(recording_, message);
  observed.stand_ins = options_.topology.ranks - static_cast<int>(processes_.size());
  if (injector_ != nullptr) observed.fired = injector_->fired();
  observed.state.progress = observed.ranks[0].progress;
  if (observed.incidents.empty()) return std::move(observed);
  for (auto& [rank, process] : processes_) {
    const bool is_paused =
        options_.is_script && observed.ranks[rank].finished && !process.is_retired;
    if (is_paused) process.stack = stop(process.child.channel);
  }
  fold_errors(observed.incidents);
  for (sim::Incident& incident : observed.incidents) locate(incident);
  cluster_.run([&](const Platform& simulated) {
    meet_the_others(simulated.communicator, observed.ranks[simulated.communicator.rank()]);
  });
  return std::move(observed);
}

// NCCL does not notice that a rank has gone, and so the others would wait for it to the time-out.
void PythonJob::abandon_busy_ranks() {
  const auto deadline = std::chrono::steady_clock::now() + time_to_fail_too;
  for (auto& [rank, process] : processes_) {
    while (process.is_busy && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (!process.is_busy) continue;
    process.is_abandoned = true;
    shutdown(process.child.channel.descriptor(), SHUT_RDWR);
  }
}

void PythonJob::require_support() {
  if (options_.real != nullptr) {
    std::vector<const Message*> said;
    for (const RankLog& log : logs_) {
      for (const Message& message : log.messages) said.push_back(&message);
    }
    options_.real->review(said);
  }
  for (const auto& [rank, process] : processes_) {
    if (!process.refusal.empty()) {
      throw RefusedConfig(concat("DeepSpeed ", server_.version_of("deepspeed"),
                                 " refuses the configuration: ", process.refusal));
    }
    if (!process.unsupported.empty()) throw Unsupported(process.unsupported);
  }
}

void PythonJob::run_rank(RankProcess& process, const Platform& simulated, const Json& command) {
  if (process.is_retired) return;
  if (!process.platform) {
    Platform real = simulated;
    real.observer = &process.recorder;
    process.platform.emplace(process.trigger != nullptr
                                 ? process.faulty.emplace(real, *process.trigger).platform()
                                 : real);
    process.platform->communicator.set_timeout(options_.timeout);
    process.relay.emplace(*process.platform, cluster_, groups_);
  }
  try {
    serve(process, command);
  } catch (const ChannelLost& loss) {
    explain_loss(process, loss);
  } catch (const RankError&) {
    throw;
  } catch (const std::exception&) {
    process.stack = stop(process.child.channel);
    throw;
  }
}

void PythonJob::serve(RankProcess& process, const Json& command) {
  const Channel& channel = process.child.channel;
  channel.send(command);
  while (true) {
    const Message message = channel.receive();
    if (process.relay->serve(message, channel)) continue;
    if (serve_quantizer(message, channel)) {
      used_quantizer_ = true;
      continue;
    }
    if (message.action() == "unsupported") process.unsupported = message.text("message");
    if (message.action() == "refused") process.refusal = message.text("message");
    if (!process.unsupported.empty() || !process.refusal.empty() || message.action() == "error") {
      process.parameter = message.fields.value("parameter", "");
      process.origin = message.fields.value("origin", "");
      throw RankError(message.text("message"));
    }
    hear(process, message);
    if (message.action() == "done") return;
  }
}

// Faults are runtime errors. Any other means that we did not understand our own message.
void PythonJob::hear(RankProcess& process, const Message& message) {
  const int rank = process.platform->communicator.rank();
  const Channel& channel = process.child.channel;
  try {
    if (message.action() == "values" || message.action() == "weights" ||
        message.action() == "state") {
      const std::vector<float> values = values_(message);
      channel.send(Json::object(), std::as_bytes(std::span(values)));
    } else if (message.action() == "write") {
      channel.send({{"error", error_of_write(process.faulty.value(), message.text("file"))}});
      logs_[rank].messages.push_back(message);
    } else if (message.action() == "done") {
      read_results(message.fields, recording_.observation.ranks[rank]);
      logs_[rank].pause = message.fields;
      process.is_retired = message.fields.contains("place");
      process.stack = message.fields.value("place", "");
    } else if (!record(recording_, *process.platform->observer, rank, message, channel)) {
      logs_[rank].messages.push_back(message);
    }
  } catch (const std::runtime_error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    process.unsupported = concat("shardsim's own code failed on a rank's '", message.action(),
                                 "', which says nothing of the job: ", error.what());
    throw;
  }
}

void PythonJob::explain_loss(RankProcess& process, const ChannelLost& loss) {
  const std::string stack = loss.timed_out ? interrupt(process.child) : "";
  const int status = server_.reap(process.child.id);
  if (process.is_abandoned) {
    process.is_retired = true;
    return;
  }
  if (loss.timed_out) {
    throw RankError(concat("its process neither ended nor reached a collective within ",
                           options_.timeout.count(), " s", stack));
  }
  if (options_.is_script && status == 0) {
    process.is_retired = true;
    process.stack = "\n  the exit of its process";
    return;
  }
  throw RankError("its process " + describe_end(status));
}

// An error's text often has the rank in it, or a value that differs by rank.
void PythonJob::fold_errors(std::vector<sim::Incident>& incidents) const {
  std::vector<sim::Incident> folded;
  std::map<std::string, size_t> positions;
  std::set<size_t> differing;
  for (sim::Incident& incident : incidents) {
    const std::string& origin = processes_.at(incident.ranks[0]).origin;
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
void PythonJob::locate(sim::Incident& incident) const {
  using Kind = sim::Incident::Kind;
  if (incident.kind == Kind::error) {
    incident.parameter = processes_.at(incident.ranks[0]).parameter;
    return;
  }
  std::map<std::pair<bool, std::string>, std::vector<int>> ranks_by_stack;
  for (const auto& [rank, process] : processes_) {
    const bool is_culprit = std::ranges::binary_search(incident.ranks, rank);
    if (process.stack.empty() || (incident.kind == Kind::buffer && !is_culprit)) continue;
    ranks_by_stack[{!is_culprit, process.stack}].push_back(rank);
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
