// How values that differ by rank become one sharded model: rank 0's win.
#pragma once

#include <span>
#include <string_view>

#include "engine/parameter.h"

namespace shardsim::engine {

struct NamedBytes {
  std::string_view name;
  std::span<std::byte> bytes;
};

// Collective. Overwrites the tensors with rank 0's, many in each broadcast.
void broadcast_from_first_rank(const Context& context, std::span<const NamedBytes> tensors);

// Copies this rank's part of `whole` into a new primary shard.
void cut_primary(const Context& context, Parameter& parameter, std::span<const float> whole);

}  // namespace shardsim::engine
