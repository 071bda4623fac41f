#pragma once

#include "scenarios/scenario.h"
#include "sim/memory_usage.h"

namespace shardsim::scenarios {

// The most that a rank needs between steps, from ZeRO's formulas and not from the engine's code.
inline sim::MemoryUsage resting_memory(const Scenario& scenario) {
  constexpr int64_t element_bytes = sizeof(float);
  const ZeroConfig& zero = scenario.config.zero;
  sim::MemoryUsage usage;
  int64_t persistent_numel = 0;
  for (const models::ParameterSpec& parameter : scenario.parameters()) {
    const int64_t numel = parameter.numel();
    const int64_t shard_bytes = (numel + scenario.dp() - 1) / scenario.dp() * element_bytes;
    usage[MemoryKind::shard] += shard_bytes;
    if (zero.hpz > 1)
      usage[MemoryKind::secondary_shard] += shard_bytes * (scenario.dp() / zero.hpz);
    if (parameter.trainable) {
      usage[MemoryKind::gradient] += shard_bytes;
      usage[MemoryKind::optimizer] += shard_bytes * scenario.config.optimizer.moments();
    }
    if (numel <= zero.persistent_parameter_numel &&
        persistent_numel + numel <= zero.persistent_total_numel) {
      persistent_numel += numel;
    }
  }
  usage[MemoryKind::gathered] = persistent_numel * element_bytes;
  return usage;
}

}  // namespace shardsim::scenarios
