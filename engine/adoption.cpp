#include "engine/adoption.h"

#include <algorithm>

namespace shardsim::engine {
namespace {

constexpr int64_t max_message_bytes = int64_t{16} << 20;

void broadcast_together(const Context& context, std::span<const NamedBytes> pieces,
                        int64_t size_bytes) {
  const Buffer<std::byte> message(context.memory, size_bytes, MemoryKind::communication);
  const bool is_root = context.communicator.rank() == 0;
  std::vector<std::string_view> names;
  std::byte* cursor = message.data();
  for (const auto& [name, bytes] : pieces) {
    names.push_back(name);
    if (is_root) cursor = std::ranges::copy(bytes, cursor).out;
  }
  context.communicator.run({.kind = CollectiveKind::broadcast,
                            .group = context.communicator.world(),
                            .dtype = DType::byte,
                            .count = size_bytes,
                            .input = message.data(),
                            .output = message.data(),
                            .purpose = "initial values",
                            .parameters = names});
  if (is_root) return;
  for (const auto& [name, bytes] : pieces) {
    std::copy_n(cursor, bytes.size(), bytes.begin());
    cursor += bytes.size();
  }
}

}  // namespace

void broadcast_from_first_rank(const Context& context, std::span<const NamedBytes> tensors) {
  std::vector<NamedBytes> pieces;
  int64_t size_bytes = 0;
  for (auto [name, rest] : tensors) {
    while (!rest.empty()) {
      const int64_t taken = std::min(std::ssize(rest), max_message_bytes - size_bytes);
      pieces.push_back({name, rest.first(taken)});
      rest = rest.subspan(taken);
      size_bytes += taken;
      if (size_bytes == max_message_bytes) {
        broadcast_together(context, pieces, size_bytes);
        pieces.clear();
        size_bytes = 0;
      }
    }
  }
  if (size_bytes > 0) broadcast_together(context, pieces, size_bytes);
}

void cut_primary(const Context& context, Parameter& parameter, std::span<const float> whole) {
  parameter.shard = {context.memory, parameter.layout.shard_numel(), MemoryKind::shard};
  const Slice slice = parameter.layout.primary(context.communicator.rank());
  context.kernels.copy({{{slice.of(whole), parameter.shard.span()}}});
}

}  // namespace shardsim::engine
