// The live-parameter budget is kept, ranks hold no more than their state, and a job that has ended
// holds nothing.
#include <algorithm>
#include <map>
#include <numeric>

#include "harness/checks/check.h"
#include "harness/checks/comparison.h"

namespace shardsim::harness {
namespace {

// Parameters become persistent in the order of `named_parameters`: a module's own come before its
// children's, even if they were declared later.
std::vector<size_t> in_order_of_modules(std::span<const models::ParameterSpec> parameters) {
  std::map<std::string_view, size_t> modules;
  std::vector<std::vector<size_t>> paths(parameters.size());
  for (size_t p = 0; p < parameters.size(); ++p) {
    const std::string_view name = parameters[p].name;
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      paths[p].push_back(modules.try_emplace(name.substr(0, dot), p).first->second);
    }
  }
  std::vector<size_t> order(parameters.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](const size_t& p) { return std::tie(paths[p], p); });
  return order;
}

// The most that a rank needs between steps, from ZeRO's formulas and not from the engine's code.
sim::MemoryUsage resting_memory(const Job& job, const State& state) {
  constexpr int64_t fp32_bytes = sizeof(float);
  const ZeroConfig& zero = job.config.zero;
  sim::MemoryUsage usage;
  int64_t persistent_numel = 0;
  for (const size_t p : in_order_of_modules(job.parameters())) {
    const models::ParameterSpec& parameter = job.parameters()[p];
    const int64_t numel = parameter.numel();
    const int64_t shard = job.shard_numel(numel);
    const int64_t size = element_bytes(parameter.dtype);
    const int64_t blocks =
        (shard + QuantizationConfig::block_numel - 1) / QuantizationConfig::block_numel;
    usage[MemoryKind::shard] += shard * size;
    if (zero.hpz > 1) {
      usage[MemoryKind::secondary_shard] +=
          job.dp() / zero.hpz *
          (job.quantizes_weights() ? shard + blocks * fp32_bytes : shard * size);
    }
    if (parameter.trainable) {
      usage[MemoryKind::gradient] +=
          shard * element_bytes(job.config.precision.accumulation.value_or(parameter.dtype));
    }
    if (state.optimizer[p].updates > 0) {
      const int masters = parameter.dtype == DType::f32 ? 0 : 1;
      usage[MemoryKind::optimizer] +=
          shard * fp32_bytes * (masters + job.config.optimizer.moments());
    }
    if (numel <= zero.persistent_parameter_numel &&
        persistent_numel + numel <= zero.persistent_total_numel) {
      persistent_numel += numel;
      usage[MemoryKind::gathered] += numel * size;
    }
  }
  return usage;
}

// The fewest of the model's elements that take this much: the widest ones first.
int64_t fewest_elements(const Job& job, int64_t bytes) {
  int64_t fp32_numel = 0;
  bool has_narrow = false;
  for (const models::ParameterSpec& parameter : job.parameters()) {
    if (parameter.dtype == DType::f32) fp32_numel += parameter.numel();
    has_narrow = has_narrow || parameter.dtype != DType::f32;
  }
  return has_narrow && bytes > 4 * fp32_numel ? bytes / 2 - fp32_numel : bytes / 4;
}

void check_held(const Job& job, const Observation& observed, const sim::MemoryUsage& allowed,
                std::string_view when, Results& results) {
  results.count(job.dp());
  for (size_t kind = 0; kind < memory_kind_names.size(); ++kind) {
    const auto held = [&](int rank) { return observed.ranks[rank].memory.bytes_by_kind[kind]; };
    const int64_t limit = allowed.bytes_by_kind[kind];
    std::vector<int> leaking = ranks_where(job, [&](int rank) { return held(rank) > limit; });
    if (leaking.empty()) continue;
    const std::string message =
        concat(when, ", rank ", leaking[0], " holds ", held(leaking[0]), " bytes of ",
               memory_kind_names[kind], ", expected at most ", limit);
    results.add(std::move(leaking), "", message);
  }
}

void check_memory(const Job& job, const State& state, const Observation& observed,
                  Results& results) {
  const sim::MemoryUsage resting = resting_memory(job, state);
  check_held(job, observed, resting, "between steps", results);

  const int64_t budget = job.config.zero.max_live_numel;
  const auto cached_numel = [&](int rank) {
    const int64_t bytes = observed.ranks[rank].cache_peak.bytes - resting[MemoryKind::gathered];
    return bytes / 2 > budget ? fewest_elements(job, bytes) : 0;
  };
  std::vector<int> over = ranks_where(job, [&](int rank) { return cached_numel(rank) > budget; });
  if (over.empty()) return;
  const int rank = over[0];
  results.add(
      std::move(over), job.parameters()[observed.ranks[rank].cache_peak.parameter].name,
      concat("while using it, rank ", rank, " had ", cached_numel(rank),
             " elements gathered besides persistent and pinned ones; the budget is ", budget));
}

void judge_memory(const CheckInput& input, Results& results) {
  const Job& job = input.job;
  const Observation& observed = input.observed;
  if (job.conventions.hides_memory) return;
  if (input.is(Activity::end)) return check_held(job, observed, {}, "after the job", results);
  check_memory(job, observed.shows_state() ? observed.state : input.before, observed, results);
}

}  // namespace

CheckKind memory_check() {
  return {.name = "memory", .make = stateless<judge_memory>};
}

}  // namespace shardsim::harness
