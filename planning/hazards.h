#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "planning/estimate.h"

namespace shardsim::planning {

struct Hazard {
  std::string kind;
  std::string message;
  std::vector<std::string> parameters;
  // Of a known bug of DeepSpeed's: the scenario that shows it, and the releases on which that
  // fails.
  std::string regression;
  std::vector<std::string> releases;

  // For a person: the first few roles, and how many tensors have them.
  std::string describe_parameters() const;
};

// `regressions` is the folder of those scenarios.
std::vector<Hazard> find_hazards(const FullSizeJob& job, const Estimate& estimate,
                                 const std::filesystem::path& regressions);

// DeepSpeed once sliced a parameter at the start of each secondary shard.
inline bool has_secondary_shard_past_the_end(const engine::Layout& layout) {
  return (layout.hpz - 1) * layout.secondary_numel() > layout.numel;
}

// Its quantizer takes only multiples of 8 elements.
inline bool has_odd_shards(const engine::Layout& layout) {
  return layout.shard_numel() % 8 != 0;
}

}  // namespace shardsim::planning
