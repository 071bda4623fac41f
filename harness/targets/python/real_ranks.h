// Which ranks really run, when there is no room for a process each.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace shardsim::harness::python {

struct ShardGeometry {
  int dp = 1;
  int hpz = 1;
  int64_t numel = 0;
};

// The first and the last rank, and those on either side of each parameter's end, among its primary
// and its secondary shards. At most `limit` of them, ascending; the earlier geometries come first.
std::vector<int> edge_ranks(std::span<const ShardGeometry> geometries, int limit);

}  // namespace shardsim::harness::python
