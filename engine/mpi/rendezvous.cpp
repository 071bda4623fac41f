#include "engine/mpi/rendezvous.h"

#include <algorithm>
#include <utility>

#include "engine/mpi/blame.h"
#include "engine/mpi/stopwatch.h"
#include "support/archive.h"
#include "support/text.h"

namespace shardsim::mpi {
namespace {

enum class Notice { started, question, answer, departure, withdrawal };

// How long before the time-out a rank asks the others whom they wait for.
constexpr Seconds max_answer_time{2};
// For a withdrawal to reach another host before the data that it is about.
constexpr Seconds head_start{0.1};

}  // namespace

Rendezvous::Rendezvous(World& world, Topology topology, Channel channel)
    : world_(world), topology_(topology), channel_(channel) {
  if (rank() >= topology.ranks || topology.ranks > world.size() || topology.ranks_per_node < 1) {
    throw std::invalid_argument(concat("rank ", rank(), " of ", world.size(),
                                       " cannot join a job of ", count_of(topology.ranks, "rank"),
                                       ", ", topology.ranks_per_node, " to a node"));
  }
}

Rendezvous::~Rendezvous() {
  end();
  world_.close(channel_);
}

Ticket Rendezvous::post(const Collective& collective,
                        const std::function<Payload(int)>& payload_for) {
  throw_if_stopped();
  const RankGroup& group = collective.group;
  const Key key(group, started_by_group_[group]++);
  Exchange& exchange = exchanges_[key];
  const Signature& signature = exchange.signatures[rank()] = Signature(collective);
  const Bytes header = encode(Notice::started, group, key.second, signature);
  // Each begins with its neighbour, so that not all send to the same rank at once.
  for (int i = 1; i <= group.size; ++i) {
    const int member = group.rank_at((group.index_of(rank()) + i) % group.size);
    Payload shared = payload_for ? payload_for(member) : Payload();
    if (member == rank()) {
      exchange.payloads[member] = std::move(shared);
    } else {
      exchange.sends[member] = world_.send(member, channel_, header, std::move(shared));
    }
  }
  return tickets_.emplace(Ticket{issued_++}, key).first->first;
}

void Rendezvous::hold(Ticket ticket, const Condition& condition, Seconds already_waited) {
  throw_if_stopped();
  const Key key = key_of(ticket);
  bool asked = false;
  Stopwatch stopwatch;
  for (Backoff backoff(world_); collect(), !condition(); backoff.pause()) {
    const Seconds waited = already_waited + stopwatch.read();
    stop_if_hopeless(key);
    answer_questions(key);
    if (waited >= timeout_ && asked) time_out(key);
    if (waited >= timeout_ - std::min(timeout_ / 4, max_answer_time) &&
        !std::exchange(asked, true)) {
      answers_.clear();
      tell_others(encode(Notice::question));
    }
  }
}

std::vector<Payload> Rendezvous::await(Ticket ticket, const Condition& condition) {
  throw_if_stopped();
  const Key key = key_of(ticket);
  Exchange& exchange = exchanges_.at(key);
  hold(ticket, [&] { return condition() && awaited(key).empty(); });
  // A withdrawal may have come while the condition was being tested.
  collect();
  stop_if_hopeless(key);
  std::vector<Payload> payloads;
  payloads.reserve(key.first.size);
  for (auto& [member, payload] : exchange.payloads) payloads.push_back(std::move(payload));
  exchanges_.erase(key);
  tickets_.erase(ticket);
  return payloads;
}

void Rendezvous::sleep(Seconds duration) {
  throw_if_stopped();
  const Seconds end = now() + duration;
  for (Backoff backoff(world_); now() < end; backoff.pause()) {
    collect();
    stop_if_another_has();
  }
}

void Rendezvous::fail(const std::string& what) {
  collect();
  stop_if_another_has();
  stop({.culprits = {rank()}, .message = concat("rank ", rank(), " ", what)});
}

// NOLINTNEXTLINE(bugprone-exception-escape): cereal throws on a short write, which ours never is.
void Rendezvous::leave() noexcept {
  leave({.culprits = {rank()}, .message = concat("rank ", rank(), " has left the job")});
}

// A rank that still waits for this one need not wait for its time-out.
// NOLINTNEXTLINE(bugprone-exception-escape): cereal throws on a short write, which ours never is.
void Rendezvous::end() noexcept {
  leave({Stop::Cause::end, {rank()}, concat("rank ", rank(), " has ended")});
}

bool Rendezvous::poll(Seconds time_limit, const Condition& condition) {
  const Seconds end = now() + time_limit;
  for (Backoff backoff(world_); !condition(); backoff.pause()) {
    collect();
    if (now() > end) return false;
  }
  return true;
}

void Rendezvous::withdraw(const std::function<bool(Ticket)>& is_spoiled) {
  bool any = false;
  for (const auto& [ticket, key] : tickets_) {
    if (!is_spoiled(ticket)) continue;
    tell_others(encode(Notice::withdrawal, key.first, key.second));
    any = true;
  }
  if (any) poll(head_start, [] { return false; });
}

const Rendezvous::Key& Rendezvous::key_of(Ticket ticket) const {
  const auto found = tickets_.find(ticket);
  if (found == tickets_.end()) {
    throw std::invalid_argument("waited for a collective that is not in flight");
  }
  return found->second;
}

void Rendezvous::collect() {
  while (std::optional<Message> message = world_.receive(channel_)) {
    Decoder header(message->header);
    switch (header.take<Notice>()) {
      case Notice::started: {
        Key key;
        header(key.first, key.second);
        header(exchanges_[key].signatures[message->from]);
        exchanges_[key].payloads[message->from] = Payload(std::move(message->payload));
        break;
      }
      case Notice::question:
        askers_.push_back(message->from);
        break;
      case Notice::answer:
        header(answers_[message->from]);
        break;
      case Notice::departure:
        header(departed_[message->from]);
        break;
      case Notice::withdrawal: {
        Key key;
        header(key.first, key.second);
        exchanges_[key].withdrawn_by = message->from;
        break;
      }
    }
  }
}

// A rank waits for its own sends too, because they would not move once it went back to computing.
std::vector<int> Rendezvous::awaited(const Key& key) const {
  const Exchange& exchange = exchanges_.at(key);
  std::vector<int> ranks;
  for (const auto& [member, send] : exchange.sends) {
    if (!exchange.signatures.contains(member) || !(send.expired() || departed_.contains(member))) {
      ranks.push_back(member);
    }
  }
  return ranks;
}

void Rendezvous::stop_if_another_has() {
  for (const auto& [other, reason] : departed_) {
    if (reason.cause != Stop::Cause::end) stop(reason);
  }
}

// A rank starts nothing after its departure, so what has not come by then never will.
void Rendezvous::stop_if_hopeless(const Key& key) {
  const Exchange& exchange = exchanges_.at(key);
  if (std::ssize(exchange.signatures) == key.first.size) {
    if (const std::optional<Stop> mismatch = find_mismatch(exchange.signatures)) stop(*mismatch);
  }
  if (exchange.withdrawn_by) stop(departed_.at(*exchange.withdrawn_by));
  for (const auto& [member, reason] : departed_) {
    if (key.first.contains(member) && !exchange.signatures.contains(member)) stop(reason);
  }
}

void Rendezvous::answer_questions(const Key& key) {
  for (const int asker : std::exchange(askers_, {})) {
    world_.send(asker, channel_, encode(Notice::answer, awaited(key)));
  }
}

void Rendezvous::time_out(const Key& key) {
  const Exchange& exchange = exchanges_.at(key);
  std::vector<int> suspects = awaited(key);
  answers_[rank()] = {};
  // All have started it, so any of them may be the one whose device has stalled.
  if (suspects.empty()) {
    for (const auto& [member, signature] : exchange.signatures) suspects.push_back(member);
  }
  const std::vector<int> late = find_late(suspects, answers_);
  for (const int each : late) {
    if (departed_.contains(each)) stop(departed_.at(each));
  }
  stop({Stop::Cause::timeout, late,
        concat(Stop::late(late[0], timeout_).message,
               late.size() > 1 ? ", nor did " + format_ranks(std::span(late).subspan(1)) : "",
               "\nrank ", rank(), " waited for ", exchange.signatures.at(rank()).describe())});
}

void Rendezvous::tell_others(const Bytes& header) {
  for (int other = 0; other < topology_.ranks; ++other) {
    if (other != rank()) world_.send(other, channel_, header);
  }
}

void Rendezvous::leave(const Stop& stop) {
  if (stop_) return;
  stop_ = stop;
  tell_others(encode(Notice::departure, stop));
}

void Rendezvous::stop(const Stop& stop) {
  leave(stop);
  throw JobStopped(*stop_);
}

void Rendezvous::throw_if_stopped() const {
  if (stop_) throw JobStopped(*stop_);
}

}  // namespace shardsim::mpi
