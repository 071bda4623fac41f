#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/platform/communicator.h"

namespace shardsim {

// All that the members of a collective must agree on.
struct Signature {
  Signature() = default;
  explicit Signature(const Collective& collective);

  bool matches(const Collective& collective) const;
  bool operator==(const Signature&) const = default;
  // "all_gather of weights (a.weight, a.bias; count 12, fp32)"
  std::string describe() const;
  void serialize(auto& archive) { archive(kind, dtype, count, root, purpose, parameters); }

  CollectiveKind kind = CollectiveKind::broadcast;
  DType dtype = DType::f32;
  int64_t count = 0;
  int root = 0;
  std::string purpose;
  std::vector<std::string> parameters;
};

// Members of a group that started the same thing.
struct Party {
  std::shared_ptr<const Signature> signature;
  std::vector<int> ranks;
};

// Of two parties or more.
struct Mismatch {
  explicit Mismatch(std::vector<Party> all);

  std::vector<Party> parties;  // The largest first. It is taken to be right, unless there is a tie.
  bool is_tie = false;
  std::vector<int> dissenters;  // Sorted.
  std::string message = "the members of a group started different collectives";
};

// Throws std::invalid_argument if this rank could not start it in any job of this size.
void require_valid(const Collective& collective, int rank, const Topology& topology);

}  // namespace shardsim
