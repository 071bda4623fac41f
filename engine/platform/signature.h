#pragma once

#include <string>
#include <vector>

#include "engine/platform/communicator.h"
#include "support/archive.h"

namespace shardsim {

// All that the members of a collective must agree on.
struct Signature {
  Signature() = default;
  explicit Signature(const Collective& collective);

  bool matches(const Collective& collective) const;
  bool operator==(const Signature&) const = default;
  // "all_gather of weights (a.weight, a.bias; count 12, fp32)"
  std::string describe() const;

  CollectiveKind kind = CollectiveKind::broadcast;
  DType dtype = DType::f32;
  int64_t count = 0;
  int root = 0;
  std::string purpose;
  std::vector<std::string> parameters;
};

void fields(Like<Signature> auto& of, auto& visit) {
  visit(of.kind, of.dtype, of.count, of.root, of.purpose, of.parameters);
}

// Throws std::invalid_argument if this rank could not start it in any job of this size.
void require_valid(const Collective& collective, int rank, const Topology& topology);

}  // namespace shardsim
