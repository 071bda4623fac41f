// What it takes to observe a rank whose memory is a device's.
#pragma once

#include <map>

#include "engine/platform/platform.h"
#include "sim/memory_usage.h"

namespace shardsim::harness {

// One rank's share of the device's memory. A fresh block is NaN in every float type.
class CountedMemory final : public Memory {
 public:
  explicit CountedMemory(Device& device) : device_(device) {}

  void* allocate(int64_t size_bytes, MemoryKind kind) override;
  void free(void* block) noexcept override;

  const sim::MemoryUsage& usage() const { return usage_; }

 private:
  Device& device_;
  sim::MemoryUsage usage_;
  std::map<const void*, std::pair<int64_t, MemoryKind>> blocks_;
};

// Shows an observer copies that the host can read.
class Downloader final : public Observer {
 public:
  Downloader(Observer& observer, Device& device) : observer_(observer), device_(device) {}

  void on_phase(int64_t step, Phase phase) override { observer_.on_phase(step, phase); }
  void on_pin(std::span<const std::string_view> names) override { observer_.on_pin(names); }
  void on_event(Event event) override { observer_.on_event(event); }
  void on_use(const ParameterUse& use) override;
  void on_shard(const ShardView& shard) override;

 private:
  Observer& observer_;
  Device& device_;
};

}  // namespace shardsim::harness
