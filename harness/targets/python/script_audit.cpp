#include "harness/targets/python/script_audit.h"

#include "harness/checks/comparison.h"
#include "harness/checks/recovery.h"
#include "harness/checks/state.h"
#include "harness/targets/python/messages.h"

namespace shardsim::harness::python {
namespace {

// The finite poison is 1.3e36, or 61280 in fp16. Arithmetic on it may leave as little as its root.
constexpr double poisoned_size = 1e18;

bool is_poisoned(double value, DType dtype = DType::f32) {
  return !(std::abs(value) < poisoned_size) || (dtype == DType::f16 && value == 61280);
}

// SGD keeps no count, and a script may drop its momentum. All that matters is whether it has one.
void count_updates_of_sgd(const Job& job, State& before, Observation& shown) {
  for (size_t p = 0; p < job.optimizers.size(); ++p) {
    if (job.optimizers[p].kind != OptimizerKind::sgd) continue;
    const bool is_updated = shown.gradients[p] && !shown.ranks[0].summary.skipped;
    before.optimizer[p].updates = before.optimizer[p].first_moment.empty() ? 0 : 1;
    shown.state.optimizer[p].updates = before.optimizer[p].updates + (is_updated ? 1 : 0);
  }
}

}  // namespace

Audit::Audit(Topology topology, int jobs, ScriptReport& report)
    : jobs_(jobs), report_(report), engine_{{.topology = topology}}, gradients_(topology.ranks) {}

UseListener* Audit::begin_stretch() {
  weights_.reset();
  if (!state_) return nullptr;
  narrowed_ = computing_weights(job(), state_->weights);
  return &weights_.emplace(job(), narrowed_ ? *narrowed_ : state_->weights, blocks_);
}

void Audit::end_stretch(Stretches stretches, std::span<const sim::FiredFault> fired) {
  check_saves(stretches);
  if (!weights_) return;
  sort_uses_after_edits(stretches);
  if (weights_) weights_->report(results());
  weights_.reset();
  if (results().comparisons[static_cast<size_t>(Check::weights)] > 0) {
    report_.note_made(ValueCheck::weights);
  }
  if (clean()) check_losses(stretches);

  for (size_t rank = 0; rank < stretches.size(); ++rank) {
    if (!stretches[rank].gradients.empty()) gradients_[rank] = stretches[rank].gradients;
    edited_gradients_ = edited_gradients_ || stretches[rank].edited_gradients;
  }
  spoiled_ = spoiled_ || std::ranges::any_of(fired, [](const sim::FiredFault& firing) {
               return firing.fault.kind == sim::FaultKind::nonfinite_gradient;
             });
}

void Audit::describe(const Json& description, bool is_new) {
  engine_ = read_engine(description, job().topology);
  if (!is_new) return;
  std::ranges::fill(gradients_, std::vector<Stretch::NamedGradients>());
  if (engine_.persistent == std::ssize(job().parameters())) {
    report_.note(
        "every parameter is small enough to stay gathered, which hides bugs that a larger "
        "model has; set stage3_param_persistence_threshold to 0");
  }
}

void Audit::take_state(Stretches stretches, Observation shown) {
  if (!check_declarations(job(), shown.state, Check::weights, results())) return;
  const std::string event = stretches[0].event();
  if (event == "update") check_before_update(stretches);
  if (event == "step") check_step(shown);
  if (clean()) check_uses_after_edits(shown.state);
  if (clean()) check_poison(shown.state);
  state_ = std::move(shown.state);
}

// A use is judged by the state before the stretch if no edit came before it, and by the state after
// it if none came later.
void Audit::sort_uses_after_edits(Stretches stretches) {
  std::map<std::string, std::set<int>> edits;
  for (const Stretch& stretch : stretches) {
    for (const auto& [name, own] : stretch.edits) edits[name].insert(own.begin(), own.end());
  }
  const auto leave_out = [&](const std::string& name) {
    report_.note_left_out(ValueCheck::weights,
                          concat("the script edited ", name, " during step ", results().step,
                                 ", and used values that no later state shows"));
  };
  // A block's scale then follows from weights that we have not seen.
  if (job().quantizes_weights() && !edits.empty()) {
    weights_.reset();
    return leave_out(edits.begin()->first);
  }
  const models::Positions position_of(job().parameters());
  for (int rank = 0; rank < job().dp(); ++rank) {
    for (const Message& use : stretches[rank].uses_after_edits) {
      const std::set<int>& changes = edits[use.text("name")];
      const int chances = use.fields.at("edits");
      if (changes.empty() || *changes.begin() > chances) {
        weights_->on_use(rank, position_of(use.text("name")), use_in(use, rank));
      } else if (*changes.rbegin() <= chances && stretches[rank].event() == "update") {
        awaiting_state_.emplace_back(rank, use);
      } else {
        leave_out(use.text("name"));
      }
    }
  }
}

void Audit::check_uses_after_edits(const State& state) {
  if (awaiting_state_.empty()) return;
  const std::optional<models::Weights> narrowed = computing_weights(job(), state.weights);
  WeightsCheck check(job(), narrowed ? *narrowed : state.weights, blocks_);
  const models::Positions position_of(job().parameters());
  for (const auto& [rank, use] : std::exchange(awaiting_state_, {})) {
    check.on_use(rank, position_of(use.text("name")), use_in(use, rank));
  }
  check.report(results());
}

void Audit::check_losses(Stretches stretches) {
  const auto first_poisoned = [&](int rank) {
    return std::ranges::find_if(stretches[rank].losses, [](double it) { return is_poisoned(it); });
  };
  std::vector<int> wrong = ranks_where(job(), [&](int rank) {
    results().count(Check::gradients, std::ssize(stretches[rank].losses));
    return first_poisoned(rank) != stretches[rank].losses.end();
  });
  if (wrong.empty()) return;
  const std::string message =
      concat("a loss holds poison, or training has diverged\non rank ", wrong[0], " it is ",
             *first_poisoned(wrong[0]),
             "\npoison comes from torch.empty, and from a collective's output before its wait");
  results().add(Check::gradients, std::move(wrong), "", message);
}

void Audit::check_saves(Stretches stretches) {
  std::vector<int> wrong = ranks_where(job(), [&](int rank) {
    results().count(Check::exported, stretches[rank].files);
    if (stretches[rank].files > 0) report_.note_made(ValueCheck::saves);
    return stretches[rank].empty_save.has_value();
  });
  if (wrong.empty()) return;
  const auto [file, stack, lost] = stretches[wrong[0]].empty_save.value_or(Stretch::EmptySave());
  results().add(Check::exported, std::move(wrong), lost[0].first,
                concat("a released parameter was saved with shape [0]\n", file, " has ",
                       count_of(std::ssize(lost), "such tensor"),
                       "; gather them first, as engine.save_16bit_model does", stack));
  results().findings.back().shape = lost[0].second;
}

void Audit::check_poison(const State& state) {
  report_.note_made(ValueCheck::poison);
  Mismatches wrong(job(), Check::weights);
  for (size_t p = 0; p < state.weights.size(); ++p) {
    const DType dtype = job().parameters()[p].dtype;
    const std::vector<float>& values = state.weights[p];
    const auto found =
        std::ranges::find_if(values, [&](float it) { return is_poisoned(it, dtype); });
    if (found == values.end()) continue;
    wrong.add(p, concat("a weight holds poison, as it does if it was never initialised\nelement ",
                        found - values.begin(), " is ", *found));
  }
  wrong.report(results());
}

void Audit::check_before_update(Stretches stretches) {
  report_.note_made(ValueCheck::optimizer);
  if (const auto& outside = engine_.outside_the_optimizer; !outside.empty()) {
    results().add(
        Check::update, all_ranks(job()), outside[0],
        concat("a trainable parameter does not belong to the optimizer, so it never moves\n",
               count_of(std::ssize(outside), "parameter"),
               " in all; add them before deepspeed.initialize, or freeze them"));
    return;
  }
  const auto out_of_step = [&](int rank) { return stretches[rank].pause.at("out_of_step"); };
  std::vector<int> wrong = ranks_where(job(), [&](int rank) { return !out_of_step(rank).empty(); });
  if (wrong.empty()) return;
  const std::string name = out_of_step(wrong[0]).at(0);
  results().add(
      Check::surgery, std::move(wrong), name,
      concat(lost_edit,
             "\nthe weight and its master differ; write both, with GatheredParameters and "
             "deepspeed.utils.safe_set_full_fp32_param"));
}

void Audit::check_step(Observation& shown) {
  check_reduction(shown);
  std::ranges::fill(gradients_, std::vector<Stretch::NamedGradients>());
  spoiled_ = edited_gradients_ = false;
  if (!state_) return;
  if (!engine_.unknown_optimizer.empty()) {
    report_.note_left_out(
        ValueCheck::update,
        concat("the reference has no ", engine_.unknown_optimizer, " with these settings"));
    return;
  }
  count_updates_of_sgd(job(), *state_, shown);
  if (clean()) {
    check_update(job(), *state_, shown, jobs_, results());
    report_.note_made(ValueCheck::update);
  }
  if (!clean()) blame_scale_growth(job(), *state_, shown, jobs_, results());
}

void Audit::check_reduction(Observation& shown) {
  if (spoiled_) return check_skip(job(), shown, results());
  if (edited_gradients_) {
    for (const ValueCheck check : {ValueCheck::gradients, ValueCheck::unused}) {
      report_.note_left_out(check, concat("the script wrote gradients in step ", results().step));
    }
    return;
  }
  size_t micro_batches = 1;
  for (const auto& of_rank : gradients_) micro_batches = std::max(micro_batches, of_rank.size());
  engine_.job.config.accumulation_steps = static_cast<int>(micro_batches);
  const models::Positions position_of(job().parameters());
  for (int rank = 0; rank < job().dp(); ++rank) {
    RankObservation& own = shown.ranks[rank];
    own.losses.resize(micro_batches);  // They have been judged, and play no part in the sums.
    own.gradients.assign(micro_batches, Gradients(job().parameters().size()));
    for (size_t i = 0; i < gradients_[rank].size(); ++i) {
      for (auto& [name, gradient] : gradients_[rank][i]) {
        if (const int p = position_of(name); p >= 0) own.gradients[i][p] = std::move(gradient);
      }
    }
  }
  if (!job().uses_fp16()) check_finite_gradients(shown);
  if (!clean()) return;
  check_gradients(job(), sum_shown_gradients(job(), shown), shown.ranks[0].summary.loss_scale,
                  shown, results());
  report_.note_made(ValueCheck::gradients);
  report_.note_made(ValueCheck::unused);
}

void Audit::check_finite_gradients(const Observation& shown) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  for (size_t p = 0; p < job().parameters().size(); ++p) {
    std::vector<int> wrong = ranks_where(job(), [&](int rank) {
      return std::ranges::any_of(shown.ranks[rank].gradients, [&](const Gradients& all) {
        return all[p] && !std::ranges::all_of(*all[p], is_finite);
      });
    });
    if (wrong.empty()) continue;
    return results().add(Check::gradients, std::move(wrong), job().parameters()[p].name,
                         "a rank's own gradient holds poison, or training has diverged");
  }
}

}  // namespace shardsim::harness::python
