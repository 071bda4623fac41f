#include "scenarios/checks/checks.h"
#include "scenarios/checks/comparison.h"
#include "scenarios/resting_memory.h"

namespace shardsim::scenarios {
namespace {

void check_held(const Scenario& scenario, const Observation& observed,
                const sim::MemoryUsage& allowed, std::string_view when, Ledger& ledger) {
  ledger.count(Check::memory, scenario.dp());
  for (size_t kind = 0; kind < memory_kind_names.size(); ++kind) {
    const auto held = [&](int rank) { return observed.ranks[rank].memory.bytes_by_kind[kind]; };
    const int64_t limit = allowed.bytes_by_kind[kind];
    std::vector<int> leaking = ranks_where(scenario, [&](int rank) { return held(rank) > limit; });
    if (leaking.empty()) continue;
    const std::string message =
        concat(when, ", rank ", leaking[0], " holds ", held(leaking[0]), " bytes of ",
               memory_kind_names[kind], ", expected at most ", limit);
    ledger.add(Check::memory, std::move(leaking), "", message);
  }
}

}  // namespace

void check_memory(const Scenario& scenario, const Observation& observed, Ledger& ledger) {
  const sim::MemoryUsage resting = resting_memory(scenario);
  check_held(scenario, observed, resting, "between steps", ledger);

  const int64_t budget = scenario.config.zero.max_live_numel;
  const auto cached_numel = [&](int rank) {
    return (observed.ranks[rank].cache_peak.bytes - resting[MemoryKind::gathered]) /
           int64_t{sizeof(float)};
  };
  std::vector<int> over =
      ranks_where(scenario, [&](int rank) { return cached_numel(rank) > budget; });
  if (over.empty()) return;
  const int rank = over[0];
  ledger.add(
      Check::memory, std::move(over),
      scenario.parameters()[observed.ranks[rank].cache_peak.parameter].name,
      concat("while using it, rank ", rank, " had ", cached_numel(rank),
             " elements gathered besides persistent and pinned ones; the budget is ", budget));
}

void check_memory_returned(const Scenario& scenario, const Observation& observed, Ledger& ledger) {
  check_held(scenario, observed, {}, "after the job", ledger);
}

}  // namespace shardsim::scenarios
