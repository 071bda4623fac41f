#include "engine/platform/communicator.h"

#include <algorithm>
#include <array>

namespace shardsim {

RankGroup Topology::members_of(int node) const {
  const int first = node * ranks_per_node;
  return {.first = first, .size = std::min(ranks_per_node, ranks - first)};
}

std::string_view name_of(CollectiveKind kind) {
  constexpr std::array names{"broadcast", "all_gather", "all_reduce", "reduce_scatter",
                             "all_to_all"};
  return names.at(static_cast<size_t>(kind));
}

int64_t Collective::input_bytes() const {
  if (kind == CollectiveKind::all_to_all) return piece_bytes() * std::ssize(send_to);
  return piece_bytes() * (kind == CollectiveKind::reduce_scatter ? group.size : 1);
}

int64_t Collective::output_bytes() const {
  if (kind == CollectiveKind::all_to_all) return piece_bytes() * std::ssize(receive_from);
  return piece_bytes() * (kind == CollectiveKind::all_gather ? group.size : 1);
}

std::span<const std::byte> Collective::input_of(int rank) const {
  if (kind == CollectiveKind::broadcast && group.rank_at(root) != rank) return {};
  return {static_cast<const std::byte*>(input), static_cast<size_t>(input_bytes())};
}

std::span<std::byte> Collective::output_span() const {
  return {static_cast<std::byte*>(output), static_cast<size_t>(output_bytes())};
}

}  // namespace shardsim
