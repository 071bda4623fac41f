#include "sim/network.h"

namespace shardsim::sim {

std::shared_ptr<Exchange> Network::join(int rank, int64_t sequence, const Collective& collective) {
  const std::pair key(collective.group, sequence);
  const RankGroup& group = collective.group;
  const auto [begin, end] = represented_by(rank, group);
  Traffic traffic;
  for (int i = begin; i < end; ++i) traffic += traffic_of(collective, group.rank_at(i), topology_);
  std::unique_lock lock(mutex_);
  ++joins_;
  traffic_ += traffic;
  std::shared_ptr<Exchange>& slot = open_[key];
  if (!slot) slot = std::make_shared<Exchange>(collective.group);
  std::shared_ptr<Exchange> exchange = slot;
  lock.unlock();

  bool completed = false;
  for (int i = begin; i < end; ++i) completed = exchange->join(group.rank_at(i), collective);
  if (completed) {
    lock.lock();
    open_.erase(key);
    lock.unlock();
    scheduler_.wake(exchange->waiters());
  }
  return exchange;
}

bool Network::await(int rank, Exchange& exchange) {
  if (!stopped_ && !exchange.complete_or_enlist(rank)) scheduler_.block(rank);
  return !stopped_;
}

bool Network::sleep(int rank) {
  if (!stopped_) scheduler_.block(rank);
  return !stopped_;
}

std::pair<int, int> Network::represented_by(int rank, const RankGroup& group) const {
  const int index = group.index_of(rank);
  int begin = index;
  int end = index + 1;
  while (begin > 0 && !runs(group.rank_at(begin - 1))) --begin;
  while (end < group.size && !runs(group.rank_at(end))) ++end;
  return {begin == 0 ? 0 : index, end};
}

std::vector<const Exchange*> Network::stuck() const {
  std::vector<const Exchange*> firsts;
  for (const auto& [key, exchange] : open_) {
    if (firsts.empty() || firsts.back()->group() != key.first) firsts.push_back(exchange.get());
  }
  return firsts;
}

}  // namespace shardsim::sim
