#include "scenarios/history.h"

#include <algorithm>

namespace shardsim::scenarios {
namespace {

constexpr size_t max_shown_ranks = 16;
// At each end of a run.
constexpr size_t detailed_episodes = 20;

void abridge(Episode& episode) {
  episode.journals.clear();
  if (episode.memory.empty()) return;
  const auto total = [](const sim::Journal::Sample& sample) { return sample.usage.total_bytes(); };
  episode.memory =
      std::vector{sim::Journal::Sample{0, std::ranges::max(episode.memory, {}, total).usage}};
}

}  // namespace

void History::add(std::string name, int64_t step, const Topology& topology, int hpz,
                  const Observation& observed) {
  if (!observed.journals) return;
  last_ = observed.journals;
  episodes_.push_back({std::move(name),
                       step,
                       topology,
                       hpz,
                       std::ranges::max_element(*last_, {}, &sim::Journal::ticks)->ticks,
                       {},
                       last_->front().memory});
  const int ranks = static_cast<int>(last_->size());
  keep(std::array{0, ranks - 1});
  for (int rank = 0; last_->size() <= max_shown_ranks && rank < ranks; ++rank) keep({&rank, 1});
  for (const sim::Strike& strike : observed.strikes) keep({&strike.fault.rank, 1});
  for (const sim::Incident& incident : observed.incidents) keep(incident.ranks);
  if (episodes_.size() > 2 * detailed_episodes)
    abridge(episodes_[episodes_.size() - detailed_episodes - 1]);
}

std::vector<Episode> History::finish(std::span<const Finding> findings) && {
  for (const Finding& finding : findings) keep(finding.ranks);
  return std::move(episodes_);
}

void History::keep(std::span<const int> ranks) {
  for (const int rank : ranks) {
    if (!last_ || episodes_.back().journals.size() >= max_shown_ranks) return;
    if (rank < std::ssize(*last_)) episodes_.back().journals.try_emplace(rank, (*last_)[rank]);
  }
}

}  // namespace shardsim::scenarios
