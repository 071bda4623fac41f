// How ZeRO++ encodes shards, and whom qgZ sends them through.
#pragma once

#include "engine/config.h"
#include "engine/layout.h"
#include "kernels/kernels.h"

namespace shardsim::engine {

inline constexpr kernels::Quantizer weight_quantizer{
    .bits = 8, .block_numel = QuantizationConfig::block_numel, .peak = 128};

// A peak of 8 would clip each block's largest positive value to 7/8. At thousands of ranks most
// blocks are one element, and that bias would drown the mean.
inline constexpr kernels::Quantizer gradient_quantizer{
    .bits = 4, .block_numel = QuantizationConfig::block_numel, .peak = 7};

// The encoded primary shards, end to end, are sharded as a parameter of that many bytes would be.
inline Layout encoded_layout(const Layout& layout) {
  return {weight_quantizer.encoded_bytes(layout.shard_numel()) * layout.ranks, layout.ranks,
          layout.hpz};
}

struct Node {
  Node(const Topology& topology, int index)
      : members(topology.members_of(index)), ranks(topology.ranks) {}

  // How many owners each member relays for. The last runs may be short or empty.
  int run() const { return (ranks + members.size - 1) / members.size; }
  int relay_for(int owner) const { return members.first + owner / run(); }

  RankGroup members;
  int ranks;
};

}  // namespace shardsim::engine
