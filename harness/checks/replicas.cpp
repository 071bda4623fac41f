// Ranks that hold the same elements of a weight, a gradient or a moment hold the same bits.
#include "harness/checks/comparison.h"

namespace shardsim::harness {
namespace {

void judge_replicas(const CheckInput& input, Results& results) {
  for (const auto& [place, replicas] : input.observed.replicas) {
    results.count();
    results.cover("weights");
    if (replicas.versions.size() == 1 || !results.is_clean()) continue;
    std::vector<Replicas::Version> versions = replicas.versions;
    for (Replicas::Version& version : versions) std::ranges::sort(version.ranks);
    std::ranges::sort(versions, {}, [](const Replicas::Version& it) {
      return std::pair(-std::ssize(it.ranks), it.ranks[0]);
    });
    std::set<int> dissenters;
    for (const auto& [values, ranks] : std::span(versions).subspan(1))
      dissenters.insert(ranks.begin(), ranks.end());

    auto [position, part, offset] = place;
    std::ranges::replace(part, '_', ' ');
    std::string message = concat("the replicas of a ", part, " disagree");
    const std::vector<float>& usual = versions[0].values;
    const auto [expected, found] = std::ranges::mismatch(usual, versions[1].values);
    if (expected != usual.end() && found != versions[1].values.end()) {
      message += concat("\nelement ", offset + (expected - usual.begin()), " is ",
                        format_exact(*found), " on ", format_ranks(versions[1].ranks), ", and ",
                        format_exact(*expected), " on ", format_ranks(versions[0].ranks));
    }
    results.add({dissenters.begin(), dissenters.end()}, input.job.parameters()[position].name,
                message);
  }
}

}  // namespace

CheckKind replicas_check() {
  return {.name = "weights", .make = stateless<judge_replicas>};
}

}  // namespace shardsim::harness
