// Carries what a rank's observer hears to the controller, which hears it again.
#pragma once

#include "engine/mpi/world.h"
#include "engine/platform/observer.h"
#include "harness/targets/exporter.h"
#include "sim/memory_usage.h"
#include "support/archive.h"

namespace shardsim::harness::validation {

class RemoteObserver final : public Observer {
 public:
  // `usage` is the rank's, and stays current.
  RemoteObserver(mpi::World& world, const sim::MemoryUsage& usage) : world_(world), usage_(usage) {}

  void on_phase(int64_t step, Phase phase) override;
  void on_pin(std::span<const std::string_view> names) override;
  void on_event(Event event) override;
  void on_use(const ParameterUse& use) override;
  void on_shard(const ShardView& shard) override;
  void on_gathered(int position, std::span<const float> masters);

  // Sends what has not been sent yet.
  void flush();

 private:
  void flush_if_long();

  mpi::World& world_;
  const sim::MemoryUsage& usage_;
  Encoder out_;
};

struct Receiver {
  Observer& observer;
  sim::MemoryUsage& usage;  // Is set before each use.
  const Exporter::Take& take;
};

void replay(std::span<const std::byte> transcript, const Receiver& receiver);

}  // namespace shardsim::harness::validation
