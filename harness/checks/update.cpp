// The skip, the learning rate, the loss scale and the new state follow from the old state and the
// observed gradients. It is undecided where the exact update leaves the range of fp32, in which
// alone the bounds hold.
#include <iomanip>

#include "harness/checks/state.h"
#include "harness/checks/update_bounds.h"
#include "harness/reference/reference.h"
#include "support/ordered_loop.h"

namespace shardsim::harness {
namespace {

// Small enough for the reference's fp64 copies to stay in the cache.
constexpr int64_t chunk_numel = 1 << 13;

struct Chunk {
  int64_t offset = 0;
  ExactState expected;
  std::vector<Element> bounds;
  bool in_range = true;
};

class UpdateCheck {
 public:
  UpdateCheck(const Job& job, const State& before, const Observation& observed, int jobs)
      : config_(job.config),
        optimizers_(job.optimizers),
        rounds_betas_(job.rounds_betas),
        skipped_(observed.ranks[0].summary.skipped),
        share_(job.conventions.shows_applied
                   ? 1
                   : applied_share(job.config, observed.ranks[0].summary.gradient_norm,
                                   before.progress.loss_scale.value)),
        before_(before),
        observed_(observed),
        jobs_(jobs),
        wrong_(job) {
    config_.optimizer.learning_rate = observed.ranks[0].summary.learning_rate;
  }

  void run(Results& results) {
    for (size_t p = 0; p < before_.weights.size(); ++p) {
      // Without elements, a framework's flat buffers have no place that shows its state.
      if (before_.weights[p].empty() && !optimizers_.empty()) continue;
      if (!optimizers_.empty()) config_.optimizer = optimizers_[p];
      const OptimizerState& old_state = before_.optimizer[p];
      const OptimizerState& new_state = observed_.state.optimizer[p];
      if (observed_.gradients[p] && !skipped_) {
        if (!optimizers_.empty() && observed_.script.is_replayed[p]) continue;
        if (counts_updates() && new_state.updates != old_state.updates + 1) {
          wrong_.add(p, concat("the optimizer has counted ", new_state.updates,
                               " updates, expected ", old_state.updates + 1));
        }
        check_updated(p);
      } else {
        const std::string_view adjective = skipped_ ? "skipped" : "unused";
        wrong_.compare_exactly(p, concat(adjective, " weight"), observed_.state.weights[p],
                               before_.weights[p]);
        compare_optimizer_state(p, adjective, new_state, old_state, wrong_, counts_updates());
      }
    }
    if (in_range_) {
      wrong_.report(results);
    } else {
      results.undecided = "the exact update leaves the range of fp32";
    }
  }

 private:
  // PyTorch's SGD does not, and a script may drop its momentum. All that matters is if it has one.
  bool counts_updates() const {
    return optimizers_.empty() || config_.optimizer.kind != OptimizerKind::sgd;
  }

  void check_updated(size_t p) {
    const std::vector<float>& weight = observed_.state.weights[p];
    const OptimizerState& state = observed_.state.optimizer[p];
    const size_t numel = before_.weights[p].size();
    const int moments = config_.optimizer.moments();
    if (!wrong_.same_length(p, "weight", weight.size(), numel) ||
        !wrong_.same_length(p, "gradient", observed_.gradients[p]->size(), numel) ||
        !wrong_.same_length(p, "first moment", state.first_moment.size(),
                            moments > 0 ? numel : 0) ||
        !wrong_.same_length(p, "second moment", state.second_moment.size(),
                            moments > 1 ? numel : 0)) {
      return;
    }
    const auto compare = [&](int64_t /*index*/, const Chunk& chunk) {
      const auto& [offset, expected, bounds, in_range] = chunk;
      in_range_ = in_range_ && in_range;
      for (int64_t i = 0; i < std::ssize(bounds); ++i) {
        const int64_t at = offset + i;
        wrong_.compare(p, "new weight", at, weight[at], expected.weight[i], bounds[i].weight);
        if (moments > 0) {
          wrong_.compare(p, "first moment", at, state.first_moment[at], expected.first_moment[i],
                         bounds[i].first_moment);
        }
        if (moments > 1) {
          wrong_.compare(p, "second moment", at, state.second_moment[at], expected.second_moment[i],
                         bounds[i].second_moment);
        }
      }
    };
    ordered_loop((std::ssize(weight) + chunk_numel - 1) / chunk_numel, jobs_,
                 [&](int64_t index) { return predict(p, index * chunk_numel); }, compare);
  }

  Chunk predict(size_t p, int64_t offset) const {
    const int64_t numel = std::min(chunk_numel, std::ssize(before_.weights[p]) - offset);
    const OptimizerState& state = before_.optimizer[p];
    // A moment that did not exist yet starts at zero.
    const auto widen = [&](const std::vector<float>& values, bool exists) {
      std::vector<double> wide(exists ? numel : 0);
      if (exists && !values.empty()) std::copy_n(values.begin() + offset, numel, wide.begin());
      return wide;
    };
    const ExactState before{widen(before_.weights[p], true),
                            widen(state.first_moment, config_.optimizer.moments() > 0),
                            widen(state.second_moment, config_.optimizer.moments() > 1)};
    std::vector<double> gradient = widen(*observed_.gradients[p], true);
    for (double& value : gradient) value *= share_;

    Chunk chunk{.offset = offset, .expected = before};
    const int64_t updates = counts_updates() ? state.updates : int64_t{!state.first_moment.empty()};
    reference_update(config_.optimizer, updates, gradient, chunk.expected);
    const UpdateBounds bounds(config_.optimizer, updates, rounds_betas_);
    const auto element = [](const ExactState& of, int64_t i) {
      return Element{of.weight[i], of.first_moment.empty() ? 0 : of.first_moment[i],
                     of.second_moment.empty() ? 0 : of.second_moment[i]};
    };
    chunk.bounds.reserve(numel);
    chunk.in_range = bounds.constants_in_range(share_);
    for (int64_t i = 0; i < numel; ++i) {
      const Element old = element(before, i);
      const Element exact = element(chunk.expected, i);
      chunk.bounds.push_back(bounds(old, gradient[i], exact));
      chunk.in_range = chunk.in_range && bounds.values_in_range(old, gradient[i], exact);
    }
    return chunk;
  }

  EngineConfig config_;  // With this step's learning rate.
  std::span<const OptimizerConfig> optimizers_;
  bool rounds_betas_;
  bool skipped_;
  double share_;  // Of the shown gradient, that the optimizer got.
  const State& before_;
  const Observation& observed_;
  int jobs_;
  Mismatches wrong_;
  bool in_range_ = true;
};

// Blames the ranks for which `complaint` gives any.
template <typename Complaint>
bool all_summaries_hold(const Job& job, const Observation& observed, Results& results,
                        const Complaint& complaint) {
  std::vector<int> wrong =
      ranks_where(job, [&](int rank) { return !complaint(observed.ranks[rank].summary).empty(); });
  if (wrong.empty()) return true;
  const std::string message = complaint(observed.ranks[wrong[0]].summary);
  results.add(std::move(wrong), "", message);
  return false;
}

void check_update(const Job& job, const State& before, const Observation& observed, int jobs,
                  Results& results) {
  results.count(std::ssize(before.weights));
  // The check of the gradients has verified whether the norm is finite.
  const bool overflowed = !std::isfinite(observed.ranks[0].summary.gradient_norm);
  const double scale = before.progress.loss_scale.value;
  const double rate = reference_learning_rate(job.config, before.progress);
  const ScheduleConfig& schedule = job.config.schedule;
  const double rate_bound =
      relative_bound<double>(16) *
      (job.config.optimizer.learning_rate + schedule.initial_rate + schedule.final_rate);
  const auto complaint = [&](const StepSummary& summary) -> std::string {
    if (summary.skipped != overflowed) {
      return overflowed ? "the step was applied, though a gradient is not finite"
                        : "the step was skipped, though its gradients are finite";
    }
    if (summary.loss_scale != scale) {
      return concat("the loss scale was ", summary.loss_scale, ", expected ", scale);
    }
    if (job.is_script || within(summary.learning_rate, rate, rate_bound)) return "";
    return concat("the learning rate was ", std::setprecision(17), summary.learning_rate,
                  ", expected ", rate);
  };
  if (!all_summaries_hold(job, observed, results, complaint)) return;
  UpdateCheck(job, before, observed, jobs).run(results);
  if (job.is_script && !observed.script.counts_steps) return;
  const uint64_t samples = job.is_script ? 0 : job.samples_in(job.config.accumulation_steps);
  check_position(job, observed, reference_progress(job, before.progress, overflowed),
                 before.cursor + samples, results);
}

void check_initial_scale(const Job& job, const State& state, Results& results) {
  const double expected = job.config.precision.loss_scale.initial;
  if (state.progress.loss_scale.value == expected) return;
  results.add(all_ranks(job), "",
              concat("the configured loss scale is not in use\nit is ",
                     state.progress.loss_scale.value, ", expected ", expected));
}

// After a wrong step on which the loss scale grew: says so, if the norm is what the new scale would
// give. A wrong norm has no parameter, so the first weight that it spoiled is named instead.
void blame_scale_growth(const Job& job, const State& before, const Observation& observed, int jobs,
                        Results& results) {
  const double old_scale = before.progress.loss_scale.value;
  const double new_scale = observed.ranks[0].progress.loss_scale.value;
  if (new_scale <= old_scale || results.findings.size() != 1 ||
      !results.findings[0].parameter.empty() || results.findings[0].check == "recovery")
    return;
  double squares = 0;
  for (const auto& gradient : observed.gradients) {
    if (!gradient) continue;
    for (const double value : *gradient) squares += value * value;
  }
  const double norm = observed.ranks[0].summary.gradient_norm;
  if (norm == 0 || !within(norm, std::sqrt(squares) / new_scale, 0x1p-10 * norm)) return;

  Observation with_right_norm = observed;
  with_right_norm.ranks[0].summary.gradient_norm = std::sqrt(squares) / old_scale;
  Results update{.check = results.check, .step = results.step};
  check_update(job, before, with_right_norm, jobs, update);
  Finding& finding = results.findings[0];
  const std::string of_norm = finding.message;
  if (!update.findings.empty()) finding = update.findings[0];
  finding.message = concat(
      "the gradients were unscaled by the next step's loss scale\nit grew from ", old_scale, " to ",
      new_scale, ", and ", of_norm, update.findings.empty() ? "" : "\n" + finding.message);
}

void check_membership(const Job& job, const ScriptFacts& script, Results& results) {
  results.cover("optimizer");
  const auto& outside = script.outside_the_optimizer;
  if (outside.empty()) return;
  results.add(
      all_ranks(job), outside[0].first,
      concat("a trainable parameter does not belong to the optimizer, so it never moves\n",
             count_of(std::ssize(outside), "parameter"),
             " in all; add them before the optimizer is built, or freeze them", outside[0].second));
}

void check_rates(const Job& job, const ScriptFacts& script, Results& results) {
  Mismatches wrong(job);
  for (size_t p = 0; p < script.due_rates.size(); ++p) {
    const std::optional<double>& due = script.due_rates[p];
    if (!due) continue;
    results.count();
    const double rate = job.optimizers[p].learning_rate;
    // A schedule may keep its rates in fp32.
    if (within(rate, *due, relative_bound<float>(4) * *due + relative_bound<double>(16))) continue;
    wrong.add(p, concat("a learning rate is not the schedule's\nit is ", std::setprecision(9), rate,
                        ", expected ", *due));
  }
  wrong.report(results);
}

void judge_update(const CheckInput& input, Results& results) {
  const Job& job = input.job;
  const Observation& observed = input.observed;
  if (input.is(Activity::initialize) && !job.is_script)
    check_initial_scale(job, observed.state, results);
  if (input.is(Activity::before_update) && results.is_clean()) {
    check_membership(job, observed.script, results);
    check_rates(job, observed.script, results);
  }
  if (!input.is(Activity::step)) return;

  if (results.is_clean()) {
    check_update(job, input.before, observed, input.jobs, results);
    judge_comparisons(input, results);
    results.cover("update");
  }
  if (!results.is_clean() && !job.conventions.shows_applied)
    blame_scale_growth(job, input.before, observed, input.jobs, results);
}

}  // namespace

CheckKind update_check() {
  return {.name = "update", .make = stateless<judge_update>, .covers = {"update", "optimizer"}};
}

}  // namespace shardsim::harness
