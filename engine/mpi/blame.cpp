#include "engine/mpi/blame.h"

#include <algorithm>
#include <set>

namespace shardsim::mpi {

std::optional<Stop> find_mismatch(const std::map<int, Signature>& started_by_rank) {
  std::vector<Party> parties;
  for (const auto& [rank, signature] : started_by_rank) {
    auto party = std::ranges::find(
        parties, signature, [](const Party& each) -> const Signature& { return *each.signature; });
    if (party == parties.end())
      party = parties.insert(party, {std::make_shared<Signature>(signature), {}});
    party->ranks.push_back(rank);
  }
  if (parties.size() < 2) return std::nullopt;
  const Mismatch mismatch(std::move(parties));
  return Stop{Stop::Cause::mismatch, mismatch.dissenters, mismatch.message};
}

std::vector<int> find_late(std::span<const int> awaited,
                           const std::map<int, std::vector<int>>& awaited_by_rank) {
  std::set<int> reached;
  std::vector<int> late;
  for (std::vector<int> pending(awaited.begin(), awaited.end()); !pending.empty();) {
    const int rank = pending.back();
    pending.pop_back();
    if (!reached.insert(rank).second) continue;
    if (const auto answer = awaited_by_rank.find(rank); answer != awaited_by_rank.end()) {
      std::ranges::copy(answer->second, std::back_inserter(pending));
    } else {
      late.push_back(rank);
    }
  }
  if (late.empty()) late.assign(awaited.begin(), awaited.end());
  std::ranges::sort(late);
  return late;
}

}  // namespace shardsim::mpi
