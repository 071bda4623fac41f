#include <iomanip>

#include "harness/checks/checks.h"
#include "harness/checks/comparison.h"

namespace shardsim::harness {
namespace {

struct Expected {
  double value = 0;
  double bound = 0;
};

// A loss is a mean of terms that are not negative, one for each token at most.
double loss_bound(const Job& job, double loss) {
  if (job.conventions.own_operators) return arithmetic_loss_bound(job, loss);
  return relative_bound<float>(job.micro_batch_size * job.data.longest() + 1) * std::abs(loss);
}

std::string describe(std::string_view what, double found, Expected expected) {
  return concat(what, " is ", std::setprecision(9), found, ", expected ", expected.value);
}

template <typename Range>
bool all_finite(const Range& values) {
  return std::ranges::all_of(values, [](auto value) { return std::isfinite(value); });
}

bool diverges(const Job& job, const ReferencePass& pass) {
  const auto overflows = [](const auto& gradient) {
    return gradient && !all_finite(gradient->mean);
  };
  return !std::isfinite(pass.mean_loss()) ||
         (!job.uses_fp16() && std::ranges::any_of(pass.gradients, overflows));
}

void check_summary(const Job& job, const Observation& observed, std::string_view what,
                   double StepSummary::* field, Expected expected, Results& results) {
  const auto found = [&](int rank) { return observed.ranks[rank].summary.*field; };
  std::vector<int> wrong = ranks_where(job, [&](int rank) {
    return std::isinf(expected.value) ? std::isfinite(found(rank))
                                      : !within(found(rank), expected.value, expected.bound);
  });
  results.count(Check::gradients, job.dp());
  if (wrong.empty()) return;
  const std::string message = describe(what, found(wrong[0]), expected);
  results.add(Check::gradients, std::move(wrong), "", message);
}

// The sums of squares that the reference's norm and its bound come from.
struct Squares {
  double values = 0;
  double bounds = 0;
  int64_t elements = 0;
};

void compare_gradient(size_t p, const std::vector<float>& found, const ReferenceGradient& reference,
                      Squares& squares, Mismatches& wrong) {
  if (!wrong.same_length(p, "gradient", found.size(), reference.mean.size())) return;
  if (!all_finite(reference.mean) || (reference.may_overflow && !all_finite(found))) {
    if (all_finite(found)) {
      wrong.add(p, "its gradient overflowed on a rank, but the reduced one is finite");
    }
    squares.values = std::numeric_limits<double>::infinity();
    return;
  }
  if (reference.starts_late || reference.ends_early) {
    wrong.explain(p, concat("the gradient is wrong, of a parameter that the ",
                            reference.starts_late ? "first" : "last", " micro-batch did not use"));
  }
  const bool is_quantized = !reference.quantized.empty();
  for (int64_t i = 0; i < std::ssize(found); ++i) {
    const double bound = reference.bound[i];
    wrong.compare(p, "gradient", i, found[i], reference.mean[i], bound);
    const double value = is_quantized ? reference.quantized[i] : reference.mean[i];
    squares.values += value * value;
    if (!is_quantized) squares.bounds += bound * bound;
  }
  if (is_quantized) wrong.compare_exactly(p, "quantized gradient", found, reference.quantized);
  squares.elements += std::ssize(found);
}

bool is_as_good_as_none(const Job& job, const std::vector<float>& gradient) {
  return job.conventions.updates_unused && std::ranges::count(gradient, 0) == std::ssize(gradient);
}

// An optimizer may leave out a parameter that has no elements.
bool is_as_good_as_none(const Job& job, const ReferenceGradient& gradient) {
  return job.conventions.updates_unused && gradient.mean.empty();
}

// Returns the reference's norm, within the norm of the elements' bounds. After an overflow that is
// infinite, which stands for anything that is not finite.
Expected compare_gradients(const Job& job, const ReferencePass& expected,
                           const Observation& observed, Mismatches& wrong) {
  Squares squares;
  for (size_t p = 0; p < expected.gradients.size(); ++p) {
    const auto& reference = expected.gradients[p];
    const auto& found = observed.gradients[p];
    if (found && reference) {
      compare_gradient(p, *found, *reference, squares, wrong);
    } else if (reference ? !is_as_good_as_none(job, *reference)
                         : found && !is_as_good_as_none(job, *found)) {
      wrong.add(p, found ? "it has a gradient, though no rank used it"
                         : "it was used, but has no gradient");
    }
  }
  const double norm = std::sqrt(squares.values);
  const auto summing =
      job.conventions.narrows_first ? relative_bound<float> : relative_bound<double>;
  return {norm, std::sqrt(squares.bounds) + summing(2 * squares.elements + job.dp() + 2) * norm};
}

}  // namespace

bool check_divergence(const Job& job, const ReferencePass& expected, Results& results) {
  if (!diverges(job, expected)) return false;
  results.undecided = "unsharded training diverges too, to a loss or a gradient that is not finite";
  return true;
}

void check_losses(const Job& job, const ReferencePass& expected, const Observation& observed,
                  Results& results) {
  if (check_divergence(job, expected, results)) return;
  std::string message;
  std::vector<int> wrong = ranks_where(job, [&](int rank) {
    const std::vector<double>& found = observed.ranks[rank].losses;
    for (size_t i = 0; i < expected.losses[rank].size(); ++i) {
      const double loss = expected.losses[rank][i];
      const double seen = i < found.size() ? found[i] : std::nan("");
      results.count(Check::gradients);
      if (within(seen, loss, loss_bound(job, loss))) continue;
      if (message.empty()) {
        message = describe(concat("on rank ", rank, ", the loss of micro-batch ", i), seen, {loss});
      }
      return true;
    }
    return false;
  });
  if (!wrong.empty()) results.add(Check::gradients, std::move(wrong), "", message);
}

void check_gradients(const Job& job, const ReferencePass& expected, double loss_scale,
                     const Observation& observed, Results& results) {
  Mismatches wrong(job, Check::gradients);
  const Expected norm = compare_gradients(job, expected, observed, wrong);
  results.count(Check::gradients, std::ssize(expected.gradients));
  wrong.report(results);
  if (!wrong.empty()) return;

  const double loss = expected.mean_loss();
  const int64_t terms = int64_t{job.dp()} * job.config.accumulation_steps;
  check_summary(job, observed, "the gradient norm", &StepSummary::gradient_norm,
                {norm.value / loss_scale, norm.bound / loss_scale}, results);
  if (job.conventions.own_operators) return;  // The loss is then only the mean of those shown.
  check_summary(job, observed, "the step's loss", &StepSummary::loss,
                {loss, loss_bound(job, loss) + relative_bound<double>(2 * terms) * loss}, results);
}

}  // namespace shardsim::harness
