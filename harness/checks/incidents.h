#pragma once

#include "harness/checks/check.h"

namespace shardsim::harness {

inline constexpr size_t max_shown_incidents = 8;

// Makes a finding of each incident of these kinds, and returns them.
inline std::span<Finding> report_incidents(const Observation& observed,
                                           std::initializer_list<sim::Incident::Kind> kinds,
                                           Results& results) {
  size_t count = 0;
  for (const auto& [kind, ranks, parameter, message] : observed.incidents) {
    if (std::ranges::count(kinds, kind) > 0 && ++count <= max_shown_incidents)
      results.add(ranks, parameter, message);
  }
  if (count > max_shown_incidents) {
    results.findings.back().message +=
        concat("\n", count - max_shown_incidents, " more incidents are not shown");
  }
  return std::span(results.findings).last(std::min(count, max_shown_incidents));
}

}  // namespace shardsim::harness
