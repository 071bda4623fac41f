#include "engine/resharding.h"

#include <algorithm>
#include <array>

#include "engine/gatherer.h"

namespace shardsim::engine {
namespace {

void broadcast_together(const Context& context, std::span<const NamedBytes> pieces,
                        int64_t size_bytes, int root, std::string_view purpose) {
  const Buffer<std::byte> message(context.memory, size_bytes, MemoryKind::communication);
  const bool is_root = context.rank() == root;
  std::vector<std::string_view> names;
  std::byte* cursor = message.data();
  for (const auto& [name, bytes] : pieces) {
    if (!name.empty()) names.push_back(name);
    if (is_root) transfer(context.device, bytes, std::exchange(cursor, cursor + bytes.size()));
  }
  context.communicator.run({.kind = CollectiveKind::broadcast,
                            .group = context.communicator.world(),
                            .dtype = DType::byte,
                            .count = size_bytes,
                            .input = message.data(),
                            .output = message.data(),
                            .root = root,
                            .purpose = purpose,
                            .parameters = names});
  if (is_root) return;
  for (const auto& [name, bytes] : pieces) {
    transfer(context.device, {cursor, bytes.size()}, bytes.data());
    cursor += bytes.size();
  }
}

}  // namespace

void broadcast(const Context& context, std::span<const NamedBytes> tensors, int root,
               std::string_view purpose) {
  const int64_t max_message_bytes = context.config.limits.broadcast_bytes;
  std::vector<NamedBytes> pieces;
  int64_t size_bytes = 0;
  for (auto [name, rest] : tensors) {
    while (!rest.empty()) {
      const int64_t taken = std::min(std::ssize(rest), max_message_bytes - size_bytes);
      pieces.push_back({name, rest.first(taken)});
      rest = rest.subspan(taken);
      size_bytes += taken;
      if (size_bytes == max_message_bytes) {
        broadcast_together(context, pieces, size_bytes, root, purpose);
        pieces.clear();
        size_bytes = 0;
      }
    }
  }
  if (size_bytes > 0) broadcast_together(context, pieces, size_bytes, root, purpose);
}

void gather_bytes(const Context& context, std::span<const std::byte> own, std::span<std::byte> all,
                  std::string_view purpose) {
  const Buffer<std::byte> message(context.memory, std::ssize(all), MemoryKind::communication);
  std::byte* place = message.data() + context.rank() * own.size();
  transfer(context.device, own, place);
  context.communicator.run({.kind = CollectiveKind::all_gather,
                            .group = context.communicator.world(),
                            .dtype = DType::byte,
                            .count = std::ssize(own),
                            .input = place,
                            .output = message.data(),
                            .purpose = purpose});
  transfer(context.device, message.span(), all.data());
}

void cut_shards(const Context& context, Parameter& parameter, ConstElements whole) {
  Shards& shards = parameter.shards;
  shards.weight =
      context.padded_copy(parameter.layout.primary(context.rank()).of(whole),
                          parameter.layout.shard_numel(), parameter.dtype, MemoryKind::shard);
  if (!shards.master.empty()) {
    context.kernels.reconcile(shards.weight.elements(), shards.master.floats());
  }
  cut_secondary(context, parameter, whole);
}

Array gather_array(const Context& context, const Parameter& parameter, const Array& shard) {
  if (shard.empty()) return {};
  Array whole(context.memory, shard.numel() * context.ranks(), shard.dtype(),
              MemoryKind::communication);
  context.communicator.run({.kind = CollectiveKind::all_gather,
                            .group = context.communicator.world(),
                            .dtype = shard.dtype(),
                            .count = shard.numel(),
                            .input = shard.data(),
                            .output = whole.data(),
                            .purpose = "shards",
                            .parameters = std::array<std::string_view, 1>{parameter.name}});
  return whole;
}

void change_length(const Context& context, Parameter& parameter, int64_t numel,
                   ConstElements added) {
  const Layout layout = context.layout_of(numel);
  const Slice own = layout.primary(context.rank());
  const int64_t kept = std::min(numel, parameter.layout.numel);
  const auto recut = [&](Array& shard, bool exists, DType dtype, MemoryKind kind,
                         ConstElements tail) {
    if (!exists) return;
    const Array old = gather_array(context, parameter, shard);
    const Array whole =
        context.padded_copy(old.elements().slice(0, kept), numel, dtype, MemoryKind::communication);
    context.kernels.copy({{{tail, whole.elements().slice(kept, tail.numel)}}});
    shard = context.padded_copy(own.of(whole.elements()), layout.shard_numel(), dtype, kind);
  };
  // By the count of updates, because a parameter without elements has only empty arrays.
  Shards& shards = parameter.shards;
  const int moments = shards.updates > 0 ? context.config.optimizer.moments() : 0;
  recut(shards.weight, true, parameter.dtype, MemoryKind::shard, added);
  recut(shards.master, shards.updates > 0 && parameter.dtype != DType::f32, DType::f32,
        MemoryKind::optimizer, added);
  recut(shards.first_moment, moments > 0, DType::f32, MemoryKind::optimizer, {});
  recut(shards.second_moment, moments > 1, DType::f32, MemoryKind::optimizer, {});
  parameter.gradient = {};
  parameter.layout = layout;
}

}  // namespace shardsim::engine
