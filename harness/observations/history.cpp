#include "harness/observations/history.h"

#include <algorithm>

namespace shardsim::harness {
namespace {

constexpr size_t max_shown_ranks = 16;
// At each end of a run.
constexpr size_t detailed_operations = 20;

void abridge(OperationLog& log) {
  log.journals.clear();
  if (log.memory.empty()) return;
  const auto total = [](const sim::Journal::Sample& sample) { return sample.usage.total_bytes(); };
  log.memory = std::vector{sim::Journal::Sample{0, std::ranges::max(log.memory, {}, total).usage}};
}

}  // namespace

void History::add(const Job& job, int64_t step, const Observation& observed) {
  constexpr std::array names{"start", "prepare", "train",   "evaluate", "change", "export",
                             "save",  "restart", "inspect", "end",      "script", "update"};
  if (!observed.journals) return;
  last_ = observed.journals;
  operations_.push_back({names.at(static_cast<size_t>(observed.activity)),
                         step,
                         job.topology,
                         job.config.zero.hpz,
                         std::ranges::max_element(*last_, {}, &sim::Journal::ticks)->ticks,
                         {},
                         last_->front().memory});
  const int ranks = static_cast<int>(last_->size());
  keep(std::array{0, ranks - 1});
  for (int rank = 0; last_->size() <= max_shown_ranks && rank < ranks; ++rank) keep({&rank, 1});
  for (const sim::FiredFault& firing : observed.fired) keep({&firing.fault.rank, 1});
  for (const sim::Incident& incident : observed.incidents) keep(incident.ranks);
  if (operations_.size() > 2 * detailed_operations)
    abridge(operations_[operations_.size() - detailed_operations - 1]);
}

void History::keep(std::span<const int> ranks) {
  for (const int rank : ranks) {
    if (!last_ || operations_.back().journals.size() >= max_shown_ranks) return;
    if (rank < std::ssize(*last_)) operations_.back().journals.try_emplace(rank, (*last_)[rank]);
  }
}

}  // namespace shardsim::harness
