#include "engine/platform/signature.h"

#include <algorithm>

#include "support/text.h"

namespace shardsim {

Signature::Signature(const Collective& collective)
    : kind(collective.kind),
      dtype(collective.dtype),
      count(collective.count),
      root(collective.root),
      purpose(collective.purpose),
      parameters(collective.parameters.begin(), collective.parameters.end()) {}

bool Signature::matches(const Collective& collective) const {
  return kind == collective.kind && dtype == collective.dtype && count == collective.count &&
         root == collective.root && purpose == collective.purpose &&
         std::ranges::equal(parameters, collective.parameters);
}

std::string Signature::describe() const {
  const std::string names = format_names(parameters);
  return concat(name_of(kind), purpose.empty() ? "" : " of ", purpose, " (", names,
                names.empty() ? "" : "; ", "count ", count, ", ", name_of(dtype),
                kind == CollectiveKind::broadcast ? concat(", root ", root) : "", ")");
}

// Who arrived first depends on the schedule, and must not show.
Mismatch::Mismatch(std::vector<Party> all) : parties(std::move(all)) {
  constexpr int64_t max_shown = 4;
  for (Party& party : parties) std::ranges::sort(party.ranks);
  std::ranges::sort(parties, {}, [](const Party& party) {
    return std::pair(-std::ssize(party.ranks), party.ranks[0]);
  });
  is_tie = parties[0].ranks.size() == parties[1].ranks.size();
  for (int64_t i = 0; i < std::ssize(parties); ++i) {
    const auto& [signature, ranks] = parties[i];
    if (is_tie || i > 0) std::ranges::copy(ranks, std::back_inserter(dissenters));
    if (i < max_shown) message += concat("\n", format_ranks(ranks), ": ", signature->describe());
    if (i == max_shown) message += "\nand " + count_of(std::ssize(parties) - i, "other");
  }
  std::ranges::sort(dissenters);
}

void require_valid(const Collective& collective, int rank, const Topology& topology) {
  const RankGroup& group = collective.group;
  const bool sums = collective.kind == CollectiveKind::all_reduce ||
                    collective.kind == CollectiveKind::reduce_scatter;
  const auto refuse = [&](const char* cause) {
    throw std::invalid_argument(concat(Signature(collective).describe(), ": ", cause));
  };
  if (group.first < 0 || group.stride < 1 || !group.contains(rank) ||
      group.rank_at(group.size - 1) >= topology.ranks) {
    refuse("the group must lie within the job, and hold the rank that starts it");
  }
  if (collective.root < 0 || collective.root >= group.size) refuse("the root is not in the group");
  for (const std::span<const int> peers : {collective.send_to, collective.receive_from}) {
    if (std::ranges::adjacent_find(peers, std::greater_equal()) != peers.end() ||
        !std::ranges::all_of(peers, [&](int peer) { return group.contains(peer); })) {
      refuse("its peers must be members of the group, in ascending order");
    }
  }
  if (collective.count < 0) refuse("the count is negative");
  if (sums && collective.dtype == DType::byte) refuse("bytes cannot be summed");
}

}  // namespace shardsim
