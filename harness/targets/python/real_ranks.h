// Which ranks really run, when there is no room for a process each.
#pragma once

#include "harness/report.h"

namespace shardsim::harness::python {

struct RankSelection {
  std::vector<int> ranks;  // Those that really run, beside rank 0. Empty for as many as fit.
  bool errors_only = false;

  Depth depth_with(std::span<const int> real_ranks) const {
    if (errors_only) return Depth::errors;
    return real_ranks.empty() ? Depth::values : Depth::errors_perforce;
  }
};

// Empty if all of them run. Throws InputError if `asked` has one that the job does not.
std::vector<int> named_ranks(std::vector<int> asked, int dp);

struct ShardGeometry {
  int dp = 1;
  int hpz = 1;
  int64_t numel = 0;
};

// The first and the last rank, and those on either side of each parameter's end, among its primary
// and its secondary shards. At most `limit` of them, ascending; the earlier geometries come first.
std::vector<int> edge_ranks(std::span<const ShardGeometry> geometries, int limit);

}  // namespace shardsim::harness::python
