#include "sim/network.h"

namespace shardsim::sim {

std::shared_ptr<Exchange> Network::join(int rank, int64_t sequence, const Collective& collective) {
  const std::pair key(collective.group, sequence);
  const Traffic traffic = traffic_of(collective, rank, topology_);
  std::unique_lock lock(mutex_);
  ++joins_;
  traffic_ += traffic;
  std::shared_ptr<Exchange>& slot = open_[key];
  if (!slot) slot = std::make_shared<Exchange>(collective.group);
  std::shared_ptr<Exchange> exchange = slot;
  lock.unlock();

  if (exchange->join(rank, collective)) {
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

std::vector<const Exchange*> Network::stuck() const {
  std::vector<const Exchange*> firsts;
  for (const auto& [key, exchange] : open_) {
    if (firsts.empty() || firsts.back()->group() != key.first) firsts.push_back(exchange.get());
  }
  return firsts;
}

}  // namespace shardsim::sim
