#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "engine/platform/memory.h"
#include "sim/memory_usage.h"
#include "sim/poison.h"

namespace shardsim::sim {

// One rank's memory: counted, poisoned when fresh and when freed, and guarded against overruns.
class RankMemory final : public Memory {
 public:
  struct Listener {
    std::function<void(std::span<const std::byte>)> on_free;
    std::function<void(std::string)> on_misuse;
  };

  RankMemory(Poison poison, Listener listener) : poison_(poison), listener_(std::move(listener)) {}

  void* allocate(int64_t size_bytes, MemoryKind kind) override;
  void free(void* block) noexcept override;

  // Whether the bytes lie inside one live block.
  bool owns(std::span<const std::byte> bytes) const;
  const MemoryUsage& usage() const { return usage_; }

 private:
  struct Block {
    std::unique_ptr<void, void (*)(void*)> allocation;
    std::span<std::byte> bytes;
    MemoryKind kind;
  };

  void quarantine(Block block);

  Poison poison_;
  Listener listener_;
  MemoryUsage usage_;
  std::map<const void*, Block> live_;
  std::deque<Block> quarantined_;
  int64_t quarantined_bytes_ = 0;
};

}  // namespace shardsim::sim
