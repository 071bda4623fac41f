#pragma once

#include <cstdint>

#include "engine/platform/communicator.h"

namespace shardsim::sim {

// Bytes received, summed over ranks. Padding counts.
struct Traffic {
  int64_t cross_node_bytes = 0;
  int64_t in_node_bytes = 0;

  Traffic& operator+=(const Traffic& other) {
    cross_node_bytes += other.cross_node_bytes;
    in_node_bytes += other.in_node_bytes;
    return *this;
  }
  bool operator==(const Traffic&) const = default;
};

// What one member receives. Collectives are taken to be hierarchical: a shard enters each node
// once, and a reduction leaves it once.
Traffic traffic_of(const Collective& collective, int rank, const Topology& topology);

}  // namespace shardsim::sim
