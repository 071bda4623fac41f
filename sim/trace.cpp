#include "sim/trace.h"

#include <xxhash.h>

#include <algorithm>
#include <map>

namespace shardsim::sim {
namespace {

using Branches = std::map<uint64_t, std::vector<int>>;

std::vector<int> strays_among(Branches branches, std::span<const Trace* const> by_rank, size_t at) {
  // A branch that goes on to what another has now shows that the other left something out.
  const auto standing = [&](const Branches::value_type& branch) {
    const auto& [label, ranks] = branch;
    const std::span rest = by_rank[ranks[0]]->labels().subspan(at + 1);
    return std::pair(ranks.size(), !rest.empty() && rest[0] != label && branches.contains(rest[0]));
  };
  const auto best = std::ranges::max_element(branches, {}, standing);
  if (std::ranges::count(branches, standing(*best), standing) == 1) branches.erase(best);

  std::vector<int> strays;
  for (const auto& [label, ranks] : branches) {
    strays.insert(strays.end(), ranks.begin(), ranks.end());
  }
  std::ranges::sort(strays);
  return strays;
}

}  // namespace

void Trace::add(const Collective& collective) {
  uint64_t label = XXH3_64bits_withSeed(collective.purpose.data(), collective.purpose.size(),
                                        static_cast<uint64_t>(collective.kind));
  for (const std::string_view name : collective.parameters) {
    label = XXH3_64bits_withSeed(name.data(), name.size(), label);
  }
  labels_.push_back(label);
}

std::vector<int> find_strays(std::span<const Trace* const> by_rank) {
  for (size_t at = 0;; ++at) {
    Branches branches;
    for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
      const std::span labels = by_rank[rank]->labels();
      if (at < labels.size()) branches[labels[at]].push_back(rank);
    }
    if (branches.empty()) return {};
    if (branches.size() > 1) return strays_among(std::move(branches), by_rank, at);
  }
}

}  // namespace shardsim::sim
