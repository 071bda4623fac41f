#include "planning/estimate.h"

namespace shardsim::planning {
namespace {

using scenarios::Offload;

sim::MemoryUsage& at(Placement& placement, Offload place) {
  return placement.at(static_cast<size_t>(place));
}

// The shards that are trained, cut as the optimizer cuts one group of parameters.
std::vector<std::vector<const models::ParameterSpec*>> sub_groups_of(const FullSizeJob& job) {
  std::vector<std::vector<const models::ParameterSpec*>> groups;
  int64_t numel = 0;
  for (const models::ParameterSpec& parameter : job.model.parameters()) {
    if (!parameter.trainable) continue;
    if (groups.empty() || numel >= job.training.sub_group_numel) {
      groups.emplace_back();
      numel = 0;
    }
    groups.back().push_back(&parameter);
    numel += job.layout_of(parameter.numel()).shard_numel();
  }
  return groups;
}

void place_training_state(const FullSizeJob& job, Placement& placement) {
  const scenarios::TrainingConfig& training = job.training;
  const bool is_offloaded = training.offload_optimizer != Offload::none;
  const auto groups = sub_groups_of(job);
  const auto kept =
      static_cast<size_t>((1 - training.offload_ratio) * static_cast<double>(groups.size()));
  for (size_t i = 0; i < groups.size(); ++i) {
    const Offload place = i < kept ? Offload::none : training.offload_optimizer;
    for (const models::ParameterSpec* parameter : groups[i]) {
      const int64_t numel = job.layout_of(parameter->numel()).shard_numel();
      const int64_t fp32_bytes = numel * element_bytes(DType::f32);
      const bool is_own_master = parameter->dtype == DType::f32 && !is_offloaded &&
                                 training.offload_parameters == Offload::none;
      at(placement, place)[MemoryKind::optimizer] +=
          fp32_bytes * (job.config().optimizer.moments() + (is_own_master ? 0 : 1));
      // Gradients accumulate on the host, and an offloaded optimizer keeps them again in fp32.
      at(placement, is_offloaded ? Offload::cpu : Offload::none)[MemoryKind::gradient] +=
          numel * element_bytes(job.config().precision.accumulation.value_or(parameter->dtype));
      if (is_offloaded) at(placement, place)[MemoryKind::gradient] += fp32_bytes;
    }
  }
}

}  // namespace

Placement place_memory(const FullSizeJob& job, const Estimate& estimate) {
  Placement placement;
  for (const MemoryKind kind : {MemoryKind::gathered, MemoryKind::communication}) {
    at(placement, Offload::none)[kind] = estimate.memory[kind];
  }
  sim::MemoryUsage& shards = at(placement, job.training.offload_parameters);
  shards[MemoryKind::shard] = estimate.memory[MemoryKind::shard];
  // Under qwZ too, a secondary shard is kept in the parameter's own type.
  for (const models::ParameterSpec& parameter : job.model.parameters()) {
    const engine::Layout layout = job.layout_of(parameter.numel());
    if (layout.hpz == 1) continue;
    shards[MemoryKind::secondary_shard] +=
        layout.secondary_numel() * element_bytes(parameter.dtype);
  }
  place_training_state(job, placement);
  return placement;
}

}  // namespace shardsim::planning
