#include <iomanip>

#include "scenarios/checks/checks.h"
#include "scenarios/checks/comparison.h"

namespace shardsim::scenarios {
namespace {

struct Expected {
  double value = 0;
  double bound = 0;
};

// A loss is a mean of terms that are not negative, one for each token at most.
double loss_bound(const Scenario& scenario, double loss) {
  return relative_bound<float>(scenario.micro_batch_size * scenario.data.longest() + 1) *
         std::abs(loss);
}

std::string describe(std::string_view what, double found, Expected expected) {
  return concat(what, " is ", std::setprecision(9), found, ", expected ", expected.value);
}

bool is_finite(const ReferencePass& pass) {
  return std::isfinite(pass.mean_loss()) &&
         std::ranges::all_of(pass.gradients, [](const auto& gradient) {
           return !gradient || std::ranges::all_of(gradient->mean_magnitude,
                                                   [](float size) { return std::isfinite(size); });
         });
}

void check_summary(const Scenario& scenario, const Observation& observed, std::string_view what,
                   double StepSummary::* field, Expected expected, Ledger& ledger) {
  const auto found = [&](int rank) { return observed.ranks[rank].summary.*field; };
  std::vector<int> wrong = ranks_where(
      scenario, [&](int rank) { return !within(found(rank), expected.value, expected.bound); });
  ledger.count(Check::gradients, scenario.dp());
  if (wrong.empty()) return;
  const std::string message = describe(what, found(wrong[0]), expected);
  ledger.add(Check::gradients, std::move(wrong), "", message);
}

// Returns the reference's norm, within the norm of the elements' bounds.
Expected compare_gradients(const Scenario& scenario, const ReferencePass& expected,
                           const Observation& observed, Mismatches& wrong) {
  // A term meets 1/dp rounded, that product, and the additions over ranks and micro-batches.
  const int64_t roundings = scenario.dp() + scenario.config.accumulation_steps;
  const int64_t terms = int64_t{scenario.dp()} * scenario.config.accumulation_steps;
  // The magnitudes were themselves summed in fp32.
  const double relative = relative_bound<float>(roundings) * (1 + relative_bound<float>(terms));
  double squares = 0;
  double bound_squares = 0;
  int64_t elements = 0;
  for (size_t p = 0; p < expected.gradients.size(); ++p) {
    const auto& reference = expected.gradients[p];
    const auto& found = observed.gradients[p];
    if (found.has_value() != reference.has_value()) {
      wrong.add(p, found ? "it has a gradient, though no rank used it"
                         : "it was used, but has no gradient");
    }
    if (!found || !reference ||
        !wrong.same_length(p, "gradient", found->size(), reference->mean.size()))
      continue;
    for (int64_t i = 0; i < std::ssize(*found); ++i) {
      const double bound = relative * reference->mean_magnitude[i] + underflow_bound(terms);
      wrong.compare(p, "gradient", i, (*found)[i], reference->mean[i], bound);
      squares += reference->mean[i] * reference->mean[i];
      bound_squares += bound * bound;
    }
    elements += std::ssize(*found);
  }
  const double norm = std::sqrt(squares);
  return {norm,
          std::sqrt(bound_squares) + relative_bound<double>(2 * elements + scenario.dp()) * norm};
}

}  // namespace

void check_losses(const Scenario& scenario, const ReferencePass& expected,
                  const Observation& observed, Ledger& ledger) {
  if (!is_finite(expected)) {
    ledger.undecided =
        "unsharded training diverges too, to a loss or a gradient that is not finite";
    return;
  }
  std::string message;
  std::vector<int> wrong = ranks_where(scenario, [&](int rank) {
    const std::vector<double>& found = observed.ranks[rank].losses;
    for (size_t i = 0; i < expected.losses[rank].size(); ++i) {
      const double loss = expected.losses[rank][i];
      const double seen = i < found.size() ? found[i] : std::nan("");
      ledger.count(Check::gradients);
      if (within(seen, loss, loss_bound(scenario, loss))) continue;
      if (message.empty())
        message = describe(concat("on rank ", rank, ", the loss of micro-batch ", i), seen, {loss});
      return true;
    }
    return false;
  });
  if (!wrong.empty()) ledger.add(Check::gradients, std::move(wrong), "", message);
}

void check_gradients(const Scenario& scenario, const ReferencePass& expected,
                     const Observation& observed, Ledger& ledger) {
  Mismatches wrong(scenario, Check::gradients);
  const Expected norm = compare_gradients(scenario, expected, observed, wrong);
  ledger.count(Check::gradients, std::ssize(expected.gradients));
  wrong.report(ledger);
  if (!wrong.empty()) return;

  const double loss = expected.mean_loss();
  const int64_t terms = int64_t{scenario.dp()} * scenario.config.accumulation_steps;
  check_summary(scenario, observed, "the gradient norm", &StepSummary::gradient_norm, norm, ledger);
  check_summary(scenario, observed, "the step's loss", &StepSummary::loss,
                {loss, loss_bound(scenario, loss) + relative_bound<double>(2 * terms) * loss},
                ledger);
}

}  // namespace shardsim::scenarios
