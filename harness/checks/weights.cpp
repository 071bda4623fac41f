#include <iomanip>

#include "harness/checks/checks.h"
#include "harness/checks/state.h"

namespace shardsim::harness {
namespace {

std::string describe_source(const ParameterUse& use) {
  const RankGroup& group = use.gathered_from;
  return concat("last gathered from the ", use.from_secondary_shards ? "secondary" : "primary",
                " shards of ranks ", group.first, "-", group.rank_at(group.size - 1));
}

std::string describe_difference(ConstElements found, ConstElements expected) {
  if (found.numel != expected.numel || found.dtype != expected.dtype) {
    return concat("it has ", found.numel, " elements of ", name_of(found.dtype), ", expected ",
                  expected.numel, " of ", name_of(expected.dtype));
  }
  const int64_t at =
      (std::ranges::mismatch(found.bytes(), expected.bytes()).in1 - found.bytes().begin()) /
      element_bytes(found.dtype);
  return concat("element ", at, " is ", format_exact(found.get(at)), ", expected ",
                format_exact(expected.get(at)), ", which its primary shard gives");
}

bool same_elements(ConstElements a, ConstElements b) {
  return a.dtype == b.dtype && a.numel == b.numel &&
         (a.empty() || std::memcmp(a.data, b.data, a.bytes().size()) == 0);
}

// Empty if there is none.
std::string describe_excess(ConstElements found, ConstElements expected,
                            std::span<const double> bounds) {
  for (int64_t i = 0; i < found.numel; ++i) {
    if (within(found.get(i), expected.get(i), bounds[i])) continue;
    return concat("a weight is further off than quantization can explain\nelement ", i, " is ",
                  format_exact(found.get(i)), ", expected ", format_exact(expected.get(i)),
                  " within ", std::setprecision(2), bounds[i]);
  }
  return "";
}

}  // namespace

void check_initial_weights(const Job& job, const models::Weights& given, const State& observed,
                           Results& results) {
  if (!check_declarations(job, observed, Check::weights, results)) return;
  Mismatches wrong(job, Check::weights);
  for (size_t i = 0; i < given.size(); ++i) {
    wrong.compare_exactly(i, "initial weight", observed.weights[i], given[i]);
  }
  results.count(Check::weights, std::ssize(given));
  wrong.report(results);
}

WeightsCheck::WeightsCheck(const Job& job, const models::Weights& current, QuantizedBlocks& blocks)
    : job_(job), weights_(current), blocks_(blocks), ranks_(job.dp()) {
  for (size_t p = 0; p < current.size(); ++p) {
    const DType dtype = job.parameters()[p].dtype;
    if (dtype == DType::f32) {
      current_.emplace_back(current[p]);
      continue;
    }
    const Elements narrow(narrowed_.emplace_back(current[p].size()).data(), std::ssize(current[p]),
                          dtype);
    convert(current[p], narrow);
    current_.push_back(narrow);
  }
}

void WeightsCheck::on_use(int rank, int parameter, const ParameterUse& use) {
  Rank& state = ranks_[rank];
  ++state.uses;
  if (state.first_wrong || same_elements(use.values, current_[parameter])) return;
  const ConstElements expected = current_[parameter];
  const std::vector<double> bounds = blocks_.bounds(rank, job_.parameters()[parameter], expected);
  const bool is_bounded = !bounds.empty() && use.values.numel == expected.numel;
  const std::string difference = is_bounded ? describe_excess(use.values, expected, bounds)
                                            : describe_difference(use.values, expected);
  if (difference.empty()) return;
  state.first_wrong = {parameter,
                       concat("on rank ", rank, ", ", difference, "\n", describe_source(use))};
}

void WeightsCheck::report(Results& results) const {
  for (const Rank& rank : ranks_) results.count(Check::weights, rank.uses);
  const auto first =
      std::ranges::find_if(ranks_, [](const Rank& rank) { return rank.first_wrong.has_value(); });
  if (first == ranks_.end()) return;
  const WrongUse& wrong = *first->first_wrong;
  const auto has_the_same = [&](int rank) {
    return ranks_[rank].first_wrong && ranks_[rank].first_wrong->parameter == wrong.parameter;
  };
  results.add(Check::weights, ranks_where(job_, has_the_same),
              job_.parameters()[wrong.parameter].name, wrong.message);
}

}  // namespace shardsim::harness
