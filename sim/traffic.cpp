#include "sim/traffic.h"

namespace shardsim::sim {

Traffic traffic_of(const Collective& collective, const Topology& topology) {
  const RankGroup& group = collective.group;
  int nodes = 1;
  for (int i = 1; i < group.size; ++i) {
    if (topology.node_of(group.rank_at(i)) != topology.node_of(group.rank_at(i - 1))) ++nodes;
  }
  // Each kind is so many broadcasts of `count` elements, or their mirror images.
  int64_t broadcasts = group.size;
  if (collective.kind == CollectiveKind::broadcast) broadcasts = 1;
  if (collective.kind == CollectiveKind::all_reduce) broadcasts = 2;
  const int64_t bytes = broadcasts * collective.count * element_bytes(collective.dtype);
  return {.cross_node_bytes = bytes * (nodes - 1), .in_node_bytes = bytes * (group.size - nodes)};
}

}  // namespace shardsim::sim
