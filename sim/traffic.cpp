#include "sim/traffic.h"

namespace shardsim::sim {

Traffic traffic_of(const Collective& collective, int rank, const Topology& topology) {
  const RankGroup& group = collective.group;
  if (collective.kind == CollectiveKind::all_to_all) {
    Traffic traffic;
    for (const int source : collective.receive_from) {
      if (source == rank) continue;
      (topology.node_of(source) == topology.node_of(rank) ? traffic.in_node_bytes
                                                          : traffic.cross_node_bytes) +=
          collective.piece_bytes();
    }
    return traffic;
  }
  // Each other kind is so many broadcasts of `count` elements, or their mirror images. A broadcast
  // reaches each member but one: from another node if it is the first on its own.
  int64_t broadcasts = group.size;
  if (collective.kind == CollectiveKind::broadcast) broadcasts = 1;
  if (collective.kind == CollectiveKind::all_reduce) broadcasts = 2;
  if (rank == group.first) return {};
  const int64_t bytes = broadcasts * collective.piece_bytes();
  if (topology.node_of(rank) == topology.node_of(group.rank_at(group.index_of(rank) - 1))) {
    return {.in_node_bytes = bytes};
  }
  return {.cross_node_bytes = bytes};
}

}  // namespace shardsim::sim
