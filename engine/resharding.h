// Between whole values and the ranks' shards, outside a pass. All of it is collective.
#pragma once

#include <span>
#include <string_view>

#include "engine/parameter.h"

namespace shardsim::engine {

struct NamedBytes {
  std::string_view name;
  std::span<std::byte> bytes;
};

// Overwrites the tensors with the root's, many in each broadcast. They may be on the host.
void broadcast(const Context& context, std::span<const NamedBytes> tensors, int root,
               std::string_view purpose);

// Every rank's bytes, end to end. These and the result are on the host.
void gather_bytes(const Context& context, std::span<const std::byte> own, std::span<std::byte> all,
                  std::string_view purpose);

// Makes the rank's shards from a value that all ranks agree on. A master keeps its precision in
// the elements that the value leaves as they were.
void cut_shards(const Context& context, Parameter& parameter, ConstElements whole);

// All ranks' shards of one of the parameter's arrays, end to end.
Array gather_array(const Context& context, const Parameter& parameter, const Array& shard);

// Cuts a released parameter off at `numel` elements, or appends `added` to it. The other elements
// keep their master weights and optimizer state, and new ones start with none.
void change_length(const Context& context, Parameter& parameter, int64_t numel,
                   ConstElements added);

}  // namespace shardsim::engine
