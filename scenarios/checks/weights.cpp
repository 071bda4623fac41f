#include "scenarios/checks/checks.h"
#include "scenarios/checks/comparison.h"

namespace shardsim::scenarios {
namespace {

std::string describe_source(const ParameterUse& use) {
  const RankGroup& group = use.gathered_from;
  return concat("last gathered from the ", use.from_secondary_shards ? "secondary" : "primary",
                " shards of ranks ", group.first, "-", group.rank_at(group.size - 1));
}

}  // namespace

void check_initial_weights(const Scenario& scenario, const models::Weights& given,
                           const State& observed, Ledger& ledger) {
  Mismatches wrong(scenario, Check::weights);
  for (size_t i = 0; i < given.size(); ++i)
    wrong.compare_exactly(i, "initial weight", observed.weights[i], given[i]);
  ledger.count(Check::weights, std::ssize(given));
  wrong.report(ledger);
}

void WeightsCheck::on_use(int rank, int parameter, const ParameterUse& use) {
  Rank& state = ranks_[rank];
  ++state.uses;
  const std::vector<float>& expected = current_[parameter];
  if (state.first_wrong || same_bits(use.values, expected)) return;
  std::string difference =
      concat("it has ", use.values.size(), " elements, expected ", expected.size());
  if (use.values.size() == expected.size()) {
    const int64_t at = first_difference(use.values, expected);
    difference = concat("element ", at, " is ", format_exact(use.values[at]), ", expected ",
                        format_exact(expected[at]), ", which its primary shard holds");
  }
  state.first_wrong = {parameter,
                       concat("on rank ", rank, ", ", difference, "\n", describe_source(use))};
}

void WeightsCheck::report(Ledger& ledger) const {
  for (const Rank& rank : ranks_) ledger.count(Check::weights, rank.uses);
  const auto first =
      std::ranges::find_if(ranks_, [](const Rank& rank) { return rank.first_wrong.has_value(); });
  if (first == ranks_.end()) return;
  const WrongUse& wrong = *first->first_wrong;
  const auto has_the_same = [&](int rank) {
    return ranks_[rank].first_wrong && ranks_[rank].first_wrong->parameter == wrong.parameter;
  };
  ledger.add(Check::weights, ranks_where(scenario_, has_the_same),
             scenario_.parameters()[wrong.parameter].name, wrong.message);
}

}  // namespace shardsim::scenarios
