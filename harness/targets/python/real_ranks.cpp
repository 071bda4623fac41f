#include "harness/targets/python/real_ranks.h"

#include <algorithm>
#include <set>
#include "support/text.h"

namespace shardsim::harness::python {

std::vector<int> named_ranks(std::vector<int> asked, int dp) {
  asked.push_back(0);
  std::ranges::sort(asked);
  asked.erase(std::ranges::unique(asked).begin(), asked.end());
  if (asked.back() >= dp) {
    throw formats::InputError({"--ranks"}, concat("dp ", dp, " has no rank ", asked.back()));
  }
  return std::ssize(asked) == dp ? std::vector<int>() : asked;
}

std::vector<int> edge_ranks(std::span<const ShardGeometry> geometries, int limit) {
  std::set<int> ranks{0};
  const auto add = [&](int64_t rank, int below) {
    if (rank < below && std::ssize(ranks) < limit) ranks.insert(static_cast<int>(rank));
  };
  for (const auto& [dp, hpz, numel] : geometries) {
    add(dp - 1, dp);
    add(hpz - 1, dp);
    add(hpz, dp);
    if (numel == 0) continue;
    const int64_t shard_numel = (numel + dp - 1) / dp;
    // The last shard with an element, the first without, and the first to start past the end.
    for (int64_t after = 0; after < 3; ++after) {
      add((numel - 1) / shard_numel + after, dp);
      add((numel - 1) / (shard_numel * (dp / hpz)) + after, hpz);
    }
  }
  return {ranks.begin(), ranks.end()};
}

}  // namespace shardsim::harness::python
