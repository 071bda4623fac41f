#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/platform/signature.h"
#include "sim/memory_usage.h"

namespace shardsim::sim {

// What one rank did in one task, for people to look at. Computing takes no time in the simulator,
// so time here is in ticks: one for each start of a collective, and one for each wait.
struct Journal {
  // Of a longer task, only the end is kept.
  static constexpr int64_t max_entries = 2048;

  struct Entry {
    std::shared_ptr<const Signature> signature;
    RankGroup group;
    Ticket ticket{};
    int64_t start_tick = 0;
    std::optional<int64_t> end_tick;  // Nothing if it was still in flight at the end.
  };

  struct Sample {
    int64_t tick = 0;
    MemoryUsage usage;
  };

  void note_start(std::shared_ptr<const Signature> signature, RankGroup group, Ticket ticket);
  void note_end(Ticket ticket);
  void note_memory(const MemoryUsage& usage);

  int64_t ticks = 0;
  std::vector<Entry> entries;
  std::vector<Sample> memory;  // Only rank 0's journal has any.
};

}  // namespace shardsim::sim
