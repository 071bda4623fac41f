// Each rank's losses, the reduced gradients, their norm and the step's loss are the reference's.
// It is undecided if the reference itself diverges.
#include <iomanip>
#include <numeric>

#include "harness/checks/arithmetic.h"
#include "harness/checks/comparison.h"
#include "harness/checks/norm_terms.h"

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

double squares_of(const auto& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

bool diverges(const Job& job, const ReferencePass& pass) {
  const auto overflows = [](const auto& gradient) {
    return gradient && !all_finite(gradient->mean);
  };
  return !std::isfinite(pass.mean_loss) ||
         (!job.uses_fp16() && std::ranges::any_of(pass.gradients, overflows));
}

void check_summary(const Job& job, const Observation& observed, std::string_view what,
                   double StepSummary::* field, Expected expected, Results& results) {
  const auto found = [&](int rank) { return observed.ranks[rank].summary.*field; };
  std::vector<int> wrong = ranks_where(job, [&](int rank) {
    return std::isinf(expected.value) ? std::isfinite(found(rank))
                                      : !within(found(rank), expected.value, expected.bound);
  });
  results.count(std::ssize(job.real_ranks()));
  if (wrong.empty()) return;
  const std::string message = describe(what, found(wrong[0]), expected);
  results.add(std::move(wrong), "", message);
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
Expected compare_gradients(const Job& job, const ReferencePass& expected, const Gradients& shown,
                           Mismatches& wrong) {
  Squares squares;
  // That a micro-batch left a parameter out explains nothing if the others are wrong too.
  std::vector<size_t> order(expected.gradients.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_steady = [&](size_t p) {
    const auto& reference = expected.gradients[p];
    return !reference || (!reference->starts_late && !reference->ends_early);
  };
  std::ranges::stable_partition(order, is_steady);
  for (const size_t p : order) {
    const auto& reference = expected.gradients[p];
    const auto& found = shown[p];
    if (!is_steady(p)) {
      wrong.explain(p,
                    concat("the gradient is wrong, of a parameter that the ",
                           reference->starts_late ? "first" : "last", " micro-batch did not use"));
    }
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
      results.count();
      if (within(seen, loss, loss_bound(job, loss))) continue;
      if (message.empty()) {
        message = describe(concat("on rank ", rank, ", the loss of micro-batch ", i), seen, {loss});
      }
      return true;
    }
    return false;
  });
  if (!wrong.empty()) results.add(std::move(wrong), "", message);
}

// A gradient may be other than finite only where the reference overflows, or may.
void check_gradients(const Job& job, const ReferencePass& expected, double loss_scale,
                     const Observation& observed, Results& results) {
  Mismatches wrong(job);
  const Expected norm = compare_gradients(job, expected, observed.gradients, wrong);
  results.count(std::ssize(expected.gradients));
  wrong.report(results);
  if (!wrong.empty()) return;

  const double loss = expected.mean_loss;
  const int64_t terms = int64_t{job.dp()} * job.config.accumulation_steps;
  check_summary(job, observed, "the gradient norm", &StepSummary::gradient_norm,
                {norm.value / loss_scale, norm.bound / loss_scale}, results);
  if (job.conventions.own_operators) return;  // The loss is then only the mean of those shown.
  check_summary(job, observed, "the step's loss", &StepSummary::loss,
                {loss, loss_bound(job, loss) + relative_bound<double>(2 * terms) * loss}, results);
}

// Makes the reference's gradients those that the optimizer should get. The norm that clips them is
// within the norm of their bounds, and is formed and applied in their own type.
void unscale_and_clip(const Job& job, double loss_scale, ReferencePass& expected) {
  Squares squares;
  for (const auto& gradient : expected.gradients) {
    for (size_t i = 0; gradient && i < gradient->mean.size(); ++i, ++squares.elements) {
      squares.values += gradient->mean[i] * gradient->mean[i];
      squares.bounds += double{gradient->bound[i]} * gradient->bound[i];
    }
  }
  const double rounding =
      relative_bound<float>(4) + 2 * Narrowing(job.config.precision.accumulation.value()).unit;
  const double norm = std::sqrt(squares.values);
  const double slack = std::sqrt(squares.bounds) +
                       (relative_bound<float>(squares.elements + job.dp()) + rounding) * norm;
  const auto factor_at = [&](double scaled_norm) {
    return applied_share(job.config, std::max(scaled_norm, 0.0) / loss_scale, loss_scale);
  };
  const double factor = factor_at(norm);
  const double largest = factor_at(norm - slack);
  const double spread = std::max(largest - factor, factor - factor_at(norm + slack)) +
                        (factor == 1 ? 0 : rounding * largest);
  for (auto& gradient : expected.gradients) {
    for (size_t i = 0; gradient && i < gradient->mean.size(); ++i) {
      gradient->bound[i] = static_cast<float>(
          largest * gradient->bound[i] + spread * std::abs(gradient->mean[i]) + underflow_bound(2));
      gradient->mean[i] *= factor;
    }
  }
}

// Muon gets the mean gradient, with the loss scale or without. Its update then takes the
// gradient's place, also in any clipping that follows. False after a finding.
bool orthogonalize(const Job& job, const Observation& observed, ReferencePass& expected,
                   Results& results) {
  const double loss_scale = observed.ranks[0].summary.loss_scale;
  const Narrowing narrowing(job.config.precision.accumulation.value());
  Mismatches wrong(job);
  for (const auto& [p, all_made] : observed.script.orthogonalized) {
    std::optional<ReferenceGradient>& reference = expected.gradients[p];
    if (all_made.empty() && reference && !is_as_good_as_none(job, *reference))
      wrong.add(p, "Muon's update was never formed");
    for (const auto& [rank, gradient, update] : all_made) {
      if (!reference)
        reference = {std::vector<double>(update.size()), std::vector<float>(update.size())};
      if (!wrong.same_length(p, "gradient", gradient.size(), reference->mean.size())) break;
      const bool is_unscaled = squares_of(gradient) * loss_scale < squares_of(reference->mean);
      const double share = is_unscaled ? 1 / loss_scale : 1;
      wrong.explain(p, concat("on rank ", rank, ", Muon did not get the step's mean gradient"));
      for (int64_t i = 0; i < std::ssize(gradient); ++i) {
        wrong.compare(p, "gradient", i, gradient[i], share * reference->mean[i],
                      share * reference->bound[i] + narrowing.underflow + underflow_bound(1));
      }
    }
    for (size_t i = 0; wrong.empty() && !all_made.empty() && i < reference->mean.size(); ++i) {
      reference->mean[i] = loss_scale * all_made[0].update[i];
      reference->bound[i] = static_cast<float>(narrowing.unit * std::abs(reference->mean[i]) +
                                               loss_scale * narrowing.underflow);
    }
  }
  wrong.report(results);
  return wrong.empty();
}

void check_applied(const Job& job, ReferencePass& expected, const Observation& observed,
                   Results& results) {
  const StepSummary& summary = observed.ranks[0].summary;
  results.count(std::ssize(expected.gradients));
  const auto overflows = [](const auto& it) { return it && !all_finite(it->mean); };
  const auto may_overflow = [](const auto& it) { return it && it->may_overflow; };
  const bool has_overflow = std::ranges::any_of(expected.gradients, overflows);
  if (summary.skipped || has_overflow) {
    if (summary.skipped && (has_overflow || std::ranges::any_of(expected.gradients, may_overflow)))
      return;
    results.add(all_ranks(job), "",
                summary.skipped ? "the step was skipped, though its gradients are finite"
                                : "the step was applied, though a rank's gradient is not finite");
    return;
  }
  const std::optional<Gradients>& unedited = observed.script.unedited;
  const bool clips_first = job.conventions.clips_before_muon;
  if (!unedited && clips_first) unscale_and_clip(job, summary.loss_scale, expected);
  if (!orthogonalize(job, observed, expected, results)) return;
  if (!unedited && !clips_first) unscale_and_clip(job, summary.loss_scale, expected);
  for (auto& gradient : expected.gradients) {
    if (gradient) gradient->may_overflow = false;
  }
  Mismatches wrong(job);
  compare_gradients(job, expected, unedited ? *unedited : observed.gradients, wrong);
  wrong.report(results);
}

// A wrong term of the norm follows from a wrong gradient, so that is the better finding.
void check_reduction(const Job& job, ReferencePass& expected, double loss_scale,
                     const Observation& observed, Results& results) {
  const std::optional<Finding> wrong_term = find_wrong_norm_term(job, expected, observed, results);
  if (job.conventions.shows_applied) {
    check_applied(job, expected, observed, results);
  } else {
    check_gradients(job, expected, loss_scale, observed, results);
  }
  if (wrong_term && results.findings.empty()) {
    results.undecided.clear();
    results.add(wrong_term->ranks, "", wrong_term->message);
  }
}

void judge_with_reference(const CheckInput& input, Results& results) {
  const Job& job = input.job;
  const Observation& observed = input.observed;
  const bool is_own = job.conventions.own_operators;
  const std::string obstacle = is_own ? why_arithmetic_differs(job) : "";
  if (!obstacle.empty())
    results.note = "losses and the ranks' own gradients were not checked: " + obstacle;
  const Reference reference{job, input.jobs, input.tick};
  if (input.is(Activity::evaluation)) {
    if (!results.is_clean() || !obstacle.empty()) return;
    return check_losses(job, reference.evaluate(input.computing, input.expected.pass), observed,
                        results);
  }

  const double loss_scale = input.before.progress.loss_scale.value;
  if (!results.is_clean()) {
    // Nothing more can be judged, but a reader will ask how far the loss is off.
    if (obstacle.empty())
      results.reference_loss = reference.train(input.computing, loss_scale).mean_loss;
    return;
  }
  if (is_own && obstacle.empty()) {
    results.reference_loss =
        check_arithmetic(reference, input.computing, loss_scale, observed, results);
  }
  ReferencePass expected =
      is_own ? sum_shown_gradients(job, observed) : reference.train(input.computing, loss_scale);
  if (!is_own) {
    results.reference_loss = expected.mean_loss;
    check_losses(job, expected, observed, results);
  }
  if (!results.is_clean() || check_divergence(job, expected, results)) return;
  if (!input.has_spoiled_gradient) check_reduction(job, expected, loss_scale, observed, results);
}

void check_unpoisoned_losses(const Job& job, const Observation& observed, Results& results) {
  const auto first_poisoned = [&](int rank) {
    return std::ranges::find_if(observed.ranks[rank].losses,
                                [](double it) { return is_poisoned(it); });
  };
  const std::vector<int> wrong = ranks_where(job, [&](int rank) {
    results.count(std::ssize(observed.ranks[rank].losses));
    return first_poisoned(rank) != observed.ranks[rank].losses.end();
  });
  if (wrong.empty()) return;
  results.add(
      wrong, "",
      concat("a loss holds poison, or training has diverged\non rank ", wrong[0], " it is ",
             *first_poisoned(wrong[0]),
             "\npoison comes from torch.empty, and from a collective's output before its wait"));
}

// Of the last finding, if its gradient is close to a multiple of the right one.
void explain_ratio(const Job& job, const ReferencePass& expected, const Gradients& shown,
                   double loss_scale, Results& results) {
  Finding& finding = results.findings.back();
  const int p = models::Positions(job.parameters())(finding.parameter);
  if (p < 0 || !shown[p] || !expected.gradients[p]) return;
  const std::vector<double>& mean = expected.gradients[p]->mean;
  if (mean.size() != shown[p]->size()) return;
  const auto dot = [](const auto& a, const auto& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  const double product = dot(*shown[p], mean);
  if (product * product > 0.999 * dot(mean, mean) * dot(*shown[p], *shown[p]))
    finding.message += meaning_of_ratio(product / dot(mean, mean), job, loss_scale);
}

// The twin vouches for each rank's own gradients, and these are held to their sum.
void judge_script_step(const Job& job, const Observation& observed, Results& results) {
  if (observed.script.edited_gradients) {
    for (const char* name : {"gradients", "unused"})
      results.leave_out(name, concat("the script wrote gradients in step ", results.step));
    return;
  }
  for (size_t p = 0; p < job.parameters().size() && !job.uses_fp16(); ++p) {
    const std::vector<int> wrong = ranks_where(job, [&](int rank) {
      return std::ranges::any_of(observed.ranks[rank].gradients, [&](const Gradients& all) {
        return all[p] && !all_finite(*all[p]);
      });
    });
    if (wrong.empty()) continue;
    results.add(wrong, job.parameters()[p].name,
                "a rank's own gradient holds poison, or training has diverged");
    return;
  }
  ReferencePass expected = sum_shown_gradients(job, observed);
  const double loss_scale = observed.ranks[0].summary.loss_scale;
  check_reduction(job, expected, loss_scale, observed, results);
  if (!results.findings.empty()) {
    explain_ratio(job, expected, observed.script.unedited.value_or(observed.gradients), loss_scale,
                  results);
  }
  for (const char* name : {"gradients", "unused"}) results.cover(name);
}

void judge_gradients(const CheckInput& input, Results& results) {
  if (!input.job.is_script) {
    if (input.is(Activity::step) || input.is(Activity::evaluation))
      judge_with_reference(input, results);
  } else if (results.is_clean()) {
    check_unpoisoned_losses(input.job, input.observed, results);
    judge_comparisons(input, results);
    if (input.is(Activity::step) && !input.has_spoiled_gradient)
      judge_script_step(input.job, input.observed, results);
  }
}

}  // namespace

CheckKind gradients_check() {
  return {.name = "gradients",
          .make = stateless<judge_gradients>,
          .suffices = true,
          .covers = {"gradients", "unused"}};
}

}  // namespace shardsim::harness
