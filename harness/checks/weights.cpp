// The shards add up to rank 0's model, and every operator on every rank computes with exactly the
// current weights. Where messages are quantized whole, it is within what that can do.
#include <iomanip>

#include "harness/checks/check.h"
#include "harness/checks/quantized_blocks.h"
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

// Of one pass.
class UseChecker final : public UseListener {
 public:
  // All three must outlive this.
  UseChecker(const Job& job, const models::Weights& current, QuantizedBlocks& blocks)
      : job_(job), weights_(current), blocks_(blocks), ranks_(job.dp()) {
    for (size_t p = 0; p < current.size(); ++p) {
      const DType dtype = job.parameters()[p].dtype;
      if (dtype == DType::f32) {
        current_.emplace_back(current[p]);
        continue;
      }
      const Elements narrow(narrowed_.emplace_back(current[p].size()).data(),
                            std::ssize(current[p]), dtype);
      convert(current[p], narrow);
      current_.push_back(narrow);
    }
  }

  void on_use(int rank, int parameter, const ParameterUse& use) override {
    Uses& uses = ranks_[rank];
    ++uses.count;
    if (uses.wrong_parameter || same_elements(use.values, current_[parameter])) return;
    const ConstElements expected = current_[parameter];
    const std::vector<double> bounds = blocks_.bounds(rank, job_.parameters()[parameter], expected);
    const bool is_bounded = !bounds.empty() && use.values.numel == expected.numel;
    const std::string difference = is_bounded ? describe_excess(use.values, expected, bounds)
                                              : describe_difference(use.values, expected);
    if (difference.empty()) return;
    uses.wrong_parameter = parameter;
    uses.message = concat("on rank ", rank, ", ", difference, "\n", describe_source(use));
  }

  void on_quantized(int rank, const QuantizedMessage& message) override {
    blocks_.record(job_, rank, message, weights_);
  }

  void report(Results& results) const {
    for (const Uses& uses : ranks_) results.count(uses.count);
    if (results.count_of(results.check) > 0) results.cover("weights");
    const auto first =
        std::ranges::find_if(ranks_, [](const Uses& it) { return it.wrong_parameter.has_value(); });
    if (first == ranks_.end()) return;
    const auto has_the_same = [&](int rank) {
      return ranks_[rank].wrong_parameter == first->wrong_parameter;
    };
    results.add(ranks_where(job_, has_the_same), job_.parameters()[*first->wrong_parameter].name,
                first->message);
  }

 private:
  struct Uses {
    int64_t count = 0;
    std::optional<int> wrong_parameter;  // The first.
    std::string message;
  };

  const Job& job_;
  const models::Weights& weights_;
  QuantizedBlocks& blocks_;
  std::vector<std::vector<uint16_t>> narrowed_;
  std::vector<ConstElements> current_;  // In each parameter's type.
  std::vector<Uses> ranks_;
};

class WeightsCheck final : public Check {
 public:
  UseListener* listen(const Job& job, const models::Weights& computing) override {
    return &uses_.emplace(job, computing, blocks_);
  }

  void judge(const CheckInput& input, Results& results) override {
    if (uses_ && !input.observed.script.hides_uses) uses_->report(results);
    uses_.reset();
    judge_comparisons(input, results);

    const State& state = input.observed.state;
    const bool is_new = input.is(Activity::build) || input.is(Activity::initialize);
    if (!input.has_values || !(input.job.is_script ? input.observed.shows_state() : is_new)) return;
    if (!check_declarations(input.job, state, results)) return;
    const models::Weights& given = input.expected.values;
    Mismatches wrong(input.job);
    for (size_t p = 0; p < given.size(); ++p)
      wrong.compare_exactly(p, "initial weight", state.weights[p], given[p]);
    results.count(std::ssize(given));
    wrong.report(results);
  }

 private:
  QuantizedBlocks blocks_;
  std::optional<UseChecker> uses_;
};

}  // namespace

CheckKind weights_check() {
  return {.name = "weights",
          .make = std::make_unique<WeightsCheck>,
          .needs_values = false,
          .covers = {"weights"}};
}

}  // namespace shardsim::harness
