#include "engine/mpi/meetings.h"

#include <algorithm>
#include <utility>

#include "engine/mpi/blame.h"
#include "engine/mpi/stopwatch.h"
#include "support/text.h"

namespace shardsim::mpi {
namespace {

enum class Subject { started, question, answer, departure, withdrawal };

// How long before the time-out a rank asks the others whom they wait for.
constexpr Seconds max_answer_time{2};
// For a withdrawal to reach another host before the data that it is about.
constexpr Seconds head_start{0.1};

}  // namespace

Meetings::Meetings(World& world, Topology topology, Channel channel)
    : world_(world), topology_(topology), channel_(channel) {
  if (rank() >= topology.ranks || topology.ranks > world.size() || topology.ranks_per_node < 1) {
    throw std::invalid_argument(concat("rank ", rank(), " of ", world.size(),
                                       " cannot join a job of ", count_of(topology.ranks, "rank"),
                                       ", ", topology.ranks_per_node, " to a node"));
  }
}

Meetings::~Meetings() {
  end();
  world_.close(channel_);
}

Ticket Meetings::post(const Collective& collective, const std::function<Parcel(int)>& parcel_for) {
  throw_if_stopped();
  const RankGroup& group = collective.group;
  const Key key(group, started_by_group_[group]++);
  Meeting& meeting = meetings_[key];
  const Signature& signature = meeting.signatures[rank()] = Signature(collective);
  const Bytes header = encode(Subject::started, group, key.second, signature);
  // Each begins with its neighbour, so that not all send to the same rank at once.
  for (int i = 1; i <= group.size; ++i) {
    const int member = group.rank_at((group.index_of(rank()) + i) % group.size);
    Parcel parcel = parcel_for ? parcel_for(member) : Parcel();
    if (member == rank()) {
      meeting.payloads[member] = std::move(parcel);
    } else {
      meeting.sends[member] = world_.send(member, channel_, header, std::move(parcel));
    }
  }
  return tickets_.emplace(Ticket{issued_++}, key).first->first;
}

void Meetings::hold(Ticket ticket, const Condition& condition, Seconds already_waited) {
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
      tell_others(encode(Subject::question));
    }
  }
}

std::vector<Parcel> Meetings::await(Ticket ticket, const Condition& condition) {
  throw_if_stopped();
  const Key key = key_of(ticket);
  Meeting& meeting = meetings_.at(key);
  hold(ticket, [&] { return condition() && awaited(key).empty(); });
  // A withdrawal may have come while the condition was being tested.
  collect();
  stop_if_hopeless(key);
  std::vector<Parcel> payloads;
  payloads.reserve(key.first.size);
  for (auto& [member, payload] : meeting.payloads) payloads.push_back(std::move(payload));
  meetings_.erase(key);
  tickets_.erase(ticket);
  return payloads;
}

void Meetings::sleep(Seconds duration) {
  throw_if_stopped();
  const Seconds end = now() + duration;
  for (Backoff backoff(world_); now() < end; backoff.pause()) {
    collect();
    stop_if_another_has();
  }
}

void Meetings::fail(const std::string& what) {
  collect();
  stop_if_another_has();
  stop({.culprits = {rank()}, .message = concat("rank ", rank(), " ", what)});
}

void Meetings::leave() noexcept {
  leave({.culprits = {rank()}, .message = concat("rank ", rank(), " has left the job")});
}

// A rank that still waits for this one need not wait for its time-out.
void Meetings::end() noexcept {
  leave({Stop::Cause::end, {rank()}, concat("rank ", rank(), " has ended")});
}

bool Meetings::poll(Seconds patience, const Condition& condition) {
  const Seconds end = now() + patience;
  for (Backoff backoff(world_); !condition(); backoff.pause()) {
    collect();
    if (now() > end) return false;
  }
  return true;
}

void Meetings::withdraw(const std::function<bool(Ticket)>& is_spoiled) {
  bool any = false;
  for (const auto& [ticket, key] : tickets_) {
    if (!is_spoiled(ticket)) continue;
    tell_others(encode(Subject::withdrawal, key.first, key.second));
    any = true;
  }
  if (any) poll(head_start, [] { return false; });
}

const Meetings::Key& Meetings::key_of(Ticket ticket) const {
  const auto found = tickets_.find(ticket);
  if (found == tickets_.end()) {
    throw std::invalid_argument("waited for a collective that is not in flight");
  }
  return found->second;
}

void Meetings::collect() {
  while (std::optional<Letter> letter = world_.receive(channel_)) {
    Decoder header(letter->header);
    switch (header.take<Subject>()) {
      case Subject::started: {
        Key key;
        header(key.first, key.second);
        header(meetings_[key].signatures[letter->from]);
        meetings_[key].payloads[letter->from] = Parcel(std::move(letter->payload));
        break;
      }
      case Subject::question:
        askers_.push_back(letter->from);
        break;
      case Subject::answer:
        header(answers_[letter->from]);
        break;
      case Subject::departure:
        header(departed_[letter->from]);
        break;
      case Subject::withdrawal: {
        Key key;
        header(key.first, key.second);
        meetings_[key].withdrawn_by = letter->from;
        break;
      }
    }
  }
}

// A rank waits for its own sends too, because they would not move once it went back to computing.
std::vector<int> Meetings::awaited(const Key& key) const {
  const Meeting& meeting = meetings_.at(key);
  std::vector<int> ranks;
  for (const auto& [member, send] : meeting.sends) {
    if (!meeting.signatures.contains(member) || !(send.expired() || departed_.contains(member))) {
      ranks.push_back(member);
    }
  }
  return ranks;
}

void Meetings::stop_if_another_has() {
  for (const auto& [other, reason] : departed_) {
    if (reason.cause != Stop::Cause::end) stop(reason);
  }
}

// A rank starts nothing after its departure, so what has not come by then never will.
void Meetings::stop_if_hopeless(const Key& key) {
  const Meeting& meeting = meetings_.at(key);
  if (std::ssize(meeting.signatures) == key.first.size) {
    if (const std::optional<Stop> mismatch = find_mismatch(meeting.signatures)) stop(*mismatch);
  }
  if (meeting.withdrawn_by) stop(departed_.at(*meeting.withdrawn_by));
  for (const auto& [member, reason] : departed_) {
    if (key.first.contains(member) && !meeting.signatures.contains(member)) stop(reason);
  }
}

void Meetings::answer_questions(const Key& key) {
  for (const int asker : std::exchange(askers_, {})) {
    world_.send(asker, channel_, encode(Subject::answer, awaited(key)));
  }
}

void Meetings::time_out(const Key& key) {
  const Meeting& meeting = meetings_.at(key);
  std::vector<int> suspects = awaited(key);
  answers_[rank()] = {};
  // All have started it, so any of them may be the one whose device has stalled.
  if (suspects.empty()) {
    for (const auto& [member, signature] : meeting.signatures) suspects.push_back(member);
  }
  const std::vector<int> late = find_late(suspects, answers_);
  for (const int each : late) {
    if (departed_.contains(each)) stop(departed_.at(each));
  }
  stop({Stop::Cause::timeout, late,
        concat(Stop::late(late[0], timeout_).message,
               late.size() > 1 ? ", nor did " + format_ranks(std::span(late).subspan(1)) : "",
               "\nrank ", rank(), " waited for ", meeting.signatures.at(rank()).describe())});
}

void Meetings::tell_others(const Bytes& header) {
  for (int other = 0; other < topology_.ranks; ++other) {
    if (other != rank()) world_.send(other, channel_, header);
  }
}

void Meetings::leave(const Stop& stop) {
  if (stop_) return;
  stop_ = stop;
  tell_others(encode(Subject::departure, stop));
}

void Meetings::stop(const Stop& stop) {
  leave(stop);
  throw JobStopped(*stop_);
}

void Meetings::throw_if_stopped() const {
  if (stop_) throw JobStopped(*stop_);
}

}  // namespace shardsim::mpi
