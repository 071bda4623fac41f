#include "sim/rank_memory.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "support/text.h"

namespace shardsim::sim {
namespace {

constexpr size_t guard_bytes = 16;

// Freed blocks stay out of use for a while, so that a stale pointer finds poison and not another
// rank's data. Every rank has this much, so it has to be small.
constexpr int64_t quarantine_bytes = 16 << 10;

int64_t footprint_bytes(std::span<const std::byte> bytes) {
  return std::ssize(bytes) + Memory::alignment_bytes + int64_t{guard_bytes};
}

}  // namespace

void* RankMemory::allocate(int64_t size_bytes, MemoryKind kind) {
  // Aligned by hand, since it lies between two guards.
  size_t space = size_bytes + alignment_bytes + guard_bytes;
  Block block{.allocation = {std::malloc(space + guard_bytes), std::free}, .kind = kind};
  if (!block.allocation) throw std::bad_alloc();
  void* start = static_cast<std::byte*>(block.allocation.get()) + guard_bytes;
  std::align(alignment_bytes, size_bytes + guard_bytes, start, space);
  block.bytes = {static_cast<std::byte*>(start), static_cast<size_t>(size_bytes)};
  poison_.fill({block.bytes.data() - guard_bytes, size_bytes + 2 * guard_bytes});

  live_.emplace(start, std::move(block));
  usage_[kind] += size_bytes;
  usage_.peak_bytes = std::max(usage_.peak_bytes, usage_.total_bytes());
  return start;
}

void RankMemory::free(void* block) noexcept {
  auto node = live_.extract(block);
  if (node.empty()) {
    listener_.on_misuse("a buffer was freed twice, or was never allocated");
    return;
  }
  const auto& [allocation, bytes, kind] = node.mapped();
  listener_.on_free(bytes);
  for (const auto& [guard, where] : {std::pair(bytes.data() - guard_bytes, "before its start"),
                                     std::pair(bytes.data() + bytes.size(), "past its end")}) {
    if (poison_.fills({guard, guard_bytes})) continue;
    listener_.on_misuse(concat("a buffer of ", bytes.size(), " bytes for ",
                               memory_kind_names[static_cast<size_t>(kind)], " was written ",
                               where));
  }
  usage_[kind] -= std::ssize(bytes);
  poison_.fill(bytes);
  quarantine(std::move(node.mapped()));
}

bool RankMemory::owns(std::span<const std::byte> bytes) const {
  if (bytes.empty()) return true;
  const auto after = live_.upper_bound(bytes.data());
  if (after == live_.begin()) return false;
  const std::span<const std::byte> block = std::prev(after)->second.bytes;
  return std::less_equal()(bytes.data() + bytes.size(), block.data() + block.size());
}

void RankMemory::quarantine(Block block) {
  if (footprint_bytes(block.bytes) > quarantine_bytes) return;
  quarantined_bytes_ += footprint_bytes(block.bytes);
  quarantined_.push_back(std::move(block));
  for (; quarantined_bytes_ > quarantine_bytes; quarantined_.pop_front()) {
    const std::span<const std::byte> oldest = quarantined_.front().bytes;
    if (!poison_.fills(oldest)) listener_.on_misuse("a buffer was written after it was freed");
    quarantined_bytes_ -= footprint_bytes(oldest);
  }
}

}  // namespace shardsim::sim
