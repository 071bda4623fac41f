// Where a parameter's elements live. The geometry is DeepSpeed's.
#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/platform/communicator.h"
#include "support/elements.h"

namespace shardsim::engine {

// A run of a flattened parameter. It always lies inside the parameter, even when it is empty.
struct Slice {
  int64_t offset = 0;
  int64_t numel = 0;

  ConstElements of(ConstElements whole) const { return whole.slice(offset, numel); }
  bool operator==(const Slice&) const = default;
};

struct Layout {
  int64_t numel = 0;
  int ranks = 1;
  int hpz = 1;

  // The length of every rank's shard, padding included.
  int64_t shard_numel() const { return (numel + ranks - 1) / ranks; }
  // Cut from the padded length, so it is not numel / hpz rounded up.
  int64_t secondary_numel() const { return shard_numel() * (ranks / hpz); }

  int64_t padding_numel() const { return shard_numel() * ranks - numel; }
  // How many hold no real element: of all primary shards, and of one group's secondary shards.
  int empty_shards() const { return ranks - shards_filled(shard_numel()); }
  int empty_secondary_shards() const {
    return hpz > 1 ? hpz - shards_filled(secondary_numel()) : 0;
  }

  // The real elements of the rank's shard.
  Slice primary(int rank) const { return nth(rank, shard_numel()); }
  Slice secondary(int rank) const { return nth(rank % hpz, secondary_numel()); }

  RankGroup secondary_group(int rank) const { return {.first = rank / hpz * hpz, .size = hpz}; }

 private:
  int shards_filled(int64_t length) const {
    return length == 0 ? 0 : static_cast<int>((numel + length - 1) / length);
  }

  Slice nth(int index, int64_t length) const {
    const int64_t offset = std::min(index * length, numel);
    return {offset, std::min(length, numel - offset)};
  }
};

}  // namespace shardsim::engine
