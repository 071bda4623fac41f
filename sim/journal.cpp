#include "sim/journal.h"

#include <algorithm>

namespace shardsim::sim {
namespace {

template <typename Item>
void append(std::vector<Item>& list, Item item, int64_t most) {
  if (std::ssize(list) == most) list.erase(list.begin(), list.begin() + most / 2);
  list.push_back(std::move(item));
}

}  // namespace

void Journal::note_start(std::shared_ptr<const Signature> signature, RankGroup group,
                         Ticket ticket) {
  append(entries, {std::move(signature), group, ticket, ticks++}, max_entries);
}

void Journal::note_end(Ticket ticket) {
  ++ticks;
  const auto entry = std::ranges::lower_bound(entries, ticket, {}, &Entry::ticket);
  if (entry != entries.end() && entry->ticket == ticket) entry->end_tick = ticks;
}

void Journal::note_memory(const MemoryUsage& usage) {
  append(memory, {ticks, usage}, 2 * max_entries);
}

}  // namespace shardsim::sim
