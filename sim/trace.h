#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/platform/communicator.h"

namespace shardsim::sim {

// The collectives that one rank has started, in any group. Ranks that run the same program leave
// the same trace, whichever groups they are in.
class Trace {
 public:
  void add(const Collective& collective);
  void clear() { labels_.clear(); }
  std::span<const uint64_t> labels() const { return labels_; }

 private:
  std::vector<uint64_t> labels_;
};

// The ranks that leave the majority where the traces first part, sorted; none if they never do. In
// a tie, those that left a collective out if the traces show it, and otherwise all that got there.
std::vector<int> find_strays(std::span<const Trace* const> by_rank);

}  // namespace shardsim::sim
