#include "harness/run.h"

#include <algorithm>

#include "support/text.h"

namespace shardsim::harness {

using Kind = Operation::Kind;

Run::Run(const Scenario& scenario, Target& target, const RunOptions& options)
    : scenario_(scenario),
      target_(target),
      options_(options),
      timeline_(scenario.job),
      reference_{timeline_.job(), options.jobs, options.tick},
      report_{.scenario = scenario.file,
              .seed = job().seed,
              .dp = job().dp(),
              .hpz = job().config.zero.hpz,
              .depth = options.depth,
              .expected_finding = expected_check(scenario),
              .notes = scenario.notes} {}

Report Run::execute() && {
  try {
    run_program();
  } catch (const Unsupported& reason) {
    report_.is_config_refused = dynamic_cast<const RefusedConfig*>(&reason) != nullptr;
    results().undecided = reason.what();
  }
  conclude();
  return std::move(report_);
}

void Run::run_program() {
  start();
  for (const Operation& operation : scenario_.program) {
    for (int64_t i = 0;
         i < operation.count && clean() && (!stopped_ || operation.kind == Kind::restart); ++i) {
      perform(operation, i);
    }
  }
  if (clean()) end_job();
  if (clean() && !fired_.empty() && checks_values()) audit();
}

void Run::perform(const Operation& operation, int64_t repetition) {
  results().step = job().step;
  if (!report_.stops.empty() && !suits_the_job(operation, repetition)) return;
  activity_ = "prepare";
  if (!prepare(operation)) return;
  activity_ = std::array{"train", "evaluate", "export", "change", "save", "restart"}.at(
      static_cast<size_t>(operation.kind));
  if (checks_values()) situations_.before(operation, job(), state_);
  switch (operation.kind) {
    case Kind::train:
      return train(operation);
    case Kind::evaluate:
      return evaluate(repetition);
    case Kind::export_model:
      return export_to(options_.out / operation.name);
    case Kind::change:
      return change(operation);
    case Kind::save:
      return save(operation);
    case Kind::restart:
      return restart(operation);
  }
}

// The program was validated without faults. After one, it may go on from an older model.
bool Run::suits_the_job(const Operation& operation, int64_t repetition) {
  try {
    if (operation.kind == Kind::change) timeline_.plan(operation.change);
    if (operation.kind == Kind::train || operation.kind == Kind::evaluate) {
      const int64_t passes =
          operation.kind == Kind::train ? job().config.accumulation_steps : repetition + 1;
      job().data.require_within(models::vocabulary_of(job().model), job().cursor,
                                job().samples_in(passes), operation.location);
    }
    return true;
  } catch (const formats::InputError& error) {
    report_.notes.push_back(
        concat("the program cannot go on from the checkpoint that it got: ", error.what()));
    stopped_ = true;
    return false;
  }
}

void Run::conclude() {
  for (size_t i = 0; i < scenario_.faults.list.size(); ++i) {
    if (!fired_.contains(i)) report_.unfired_faults.push_back(i);
  }
  for (Finding& finding : results().findings) {
    const int position = models::Positions(job().parameters())(finding.parameter);
    if (position >= 0) finding.shape = job().parameters()[position].shape;
  }
  // A skip that a fault called for is what such a scenario is about.
  if (checks_values() && clean() && fired_.empty() && !report_.steps.empty() &&
      std::ranges::all_of(report_.steps, &Step::skipped)) {
    results().undecided = every_step_skipped;
  }
  if (const std::string oversight = report_.oversight(); !oversight.empty()) {
    report_.notes.push_back(oversight.substr(0, oversight.find('\n')));
  }
  if (report_.expected_finding && report_.verdict() == Verdict::fail) {
    report_.notes.push_back(
        concat("the expected '", name_of(*report_.expected_finding), "' finding did not occur"));
  }
  if (!results().undecided.empty()) {
    report_.notes.push_back(
        concat("step ", results().step, " could not be checked: ", results().undecided));
  } else if (checks_values() && report_.verdict() == Verdict::inconclusive) {
    report_.notes.emplace_back("the program does nothing to check");
  }
  std::ranges::stable_sort(results().findings, {}, &Finding::check);
  report_.operations = std::move(history_).finish(results().findings);
  report_.digest = digest_.hex();
  report_.situations = situations_.reached();
}

void Run::start() {
  const models::Weights weights = models::initial_weights(job().model, job().seed);
  Observation observed = target_.start(weights);
  if (!completed(observed) || !checks_values()) return;
  check_initial_weights(job(), weights, observed.state, results());
  digest_.add(observed);
  take_state(std::move(observed));
}

bool Run::prepare(const Operation& operation) {
  std::optional<Observation> observed = target_.prepare(operation);
  if (!observed) return true;
  if (!completed(*observed)) return false;
  if (!checks_values()) return true;
  const DType model_type = job().parameters()[0].dtype;
  for (size_t p = 0; p < state_.weights.size(); ++p) {
    const std::optional<Declaration>& declared = observed->state.declared[p];
    if (!declared || declared->dtype != model_type) continue;
    timeline_.retype(p, model_type);
    for (float& value : state_.weights[p]) value = reference_rounding(model_type, value);
  }
  check_initial_weights(job(), state_.weights, observed->state, results());
  check_initial_scale(job(), observed->state, results());
  take_state(std::move(*observed));
  return clean();
}

void Run::train(const Operation& operation) {
  const auto computing = computing_weights(job(), state_.weights);
  const models::Weights& current = computing ? *computing : state_.weights;
  WeightsCheck weights(job(), current, blocks_);
  Observation observed = target_.train(weights);
  weights.report(results());
  if (!completed(observed)) return;
  report_.steps.push_back({observed.ranks[0].summary, job().step});
  report_.traffic += observed.traffic;
  digest_.add(observed);
  if (checks_values() && clean()) {
    judge_step(current, observed);
  } else if (checks_values() && has_comparable_passes()) {
    // Nothing more can be judged, but a reader will ask how far the loss is off.
    report_.steps.back().reference_loss =
        reference_.train(current, state_.progress.loss_scale.value).mean_loss();
  }
  timeline_.follow(operation, 1);
  take_state(std::move(observed));
}

// Each check takes for granted what the one before it has verified.
void Run::judge_step(const models::Weights& current, const Observation& observed) {
  const bool spoiled = std::ranges::any_of(observed.fired, [](const sim::FiredFault& firing) {
    return firing.fault.kind == sim::FaultKind::nonfinite_gradient;
  });
  const double loss_scale = state_.progress.loss_scale.value;
  {
    const bool is_own = job().conventions.own_operators;
    std::optional<double>& reference_loss = report_.steps.back().reference_loss;
    if (is_own && has_comparable_passes()) {
      reference_loss = check_arithmetic(reference_, current, loss_scale, observed, results());
    }
    const ReferencePass expected =
        is_own ? sum_shown_gradients(job(), observed) : reference_.train(current, loss_scale);
    if (!is_own) {
      reference_loss = expected.mean_loss();
      check_losses(job(), expected, observed, results());
    }
    if (!clean() || check_divergence(job(), expected, results())) return;
    if (spoiled) check_skip(job(), observed, results());
    if (!spoiled) check_gradients(job(), expected, loss_scale, observed, results());
  }
  if (clean()) check_update(job(), state_, observed, options_.jobs, results());
  if (!clean()) return blame_scale_growth(job(), state_, observed, options_.jobs, results());
  if (!spoiled && !checkpoints_.newest_first().empty()) {
    repeats_.on_step(job(), state_, observed, results());
  }
  if (clean()) situations_.after_step(job(), state_, observed);
}

bool Run::has_comparable_passes() {
  const std::string reason = job().conventions.own_operators ? why_arithmetic_differs(job()) : "";
  if (reason.empty()) return true;
  const std::string note = "losses and the ranks' own gradients were not checked: " + reason;
  if (std::ranges::count(report_.notes, note) == 0) report_.notes.push_back(note);
  return false;
}

void Run::evaluate(int64_t pass) {
  const auto computing = computing_weights(job(), state_.weights);
  const models::Weights& current = computing ? *computing : state_.weights;
  WeightsCheck weights(job(), current, blocks_);
  const Observation observed = target_.evaluate(pass, weights);
  weights.report(results());
  if (!completed(observed)) return;
  report_.evaluations.push_back({job().step, mean_loss_of(observed)});
  digest_.add(observed);
  if (!checks_values()) return;

  if (clean() && has_comparable_passes()) {
    check_losses(job(), reference_.evaluate(current, pass), observed, results());
  }
  check_memory(job(), state_, observed, results());
}

void Run::export_to(const std::filesystem::path& folder) {
  const Observation observed = target_.export_to(folder);
  if (!completed(observed) || !checks_values()) return;
  report_.exports.push_back(folder);
  check_export(job(), scenario_.job.model, state_.weights, folder, results());
  check_memory(job(), state_, observed, results());
}

void Run::change(const Operation& operation) {
  const models::ModelSpec model_before = job().model;
  const models::Plan plan = timeline_.plan(operation.change);
  const models::Weights values = plan.values();
  timeline_.follow(operation, 1);
  Observation observed = target_.change(&operation - scenario_.program.data(), plan, values);
  if (!completed(observed) || !checks_values()) return;
  check_surgery(job(), {model_before, state_, plan, values}, observed, results());
  take_state(std::move(observed));
}

bool Run::completed(const Observation& observed) {
  if (note_faults(observed)) return false;
  check_incidents(job(), observed, results());
  return observed.incidents.empty();
}

bool Run::note_faults(const Observation& observed, const Refusal& due) {
  history_.add(std::string(activity_), results().step, job().topology, job().config.zero.hpz,
               observed);
  for (const RankObservation& rank : observed.ranks) {
    report_.peak_bytes = std::max(report_.peak_bytes, rank.memory.peak_bytes);
  }
  bool stops = false;
  for (const auto& [index, fault, file] : observed.fired) {
    fired_.insert(index);
    situations_.after_fault(fault.kind);
    if (fault.kind == sim::FaultKind::straggle) results().count(Check::recovery);
    if (is_silent(fault.kind) && !report_.silent_fault) {
      report_.silent_fault = {results().step, {fault.rank}, std::string(name_of(fault.kind)), ""};
    }
    if (!stops_the_job(fault.kind)) continue;
    const std::string& heard = observed.ranks[(fault.rank + 1) % observed.ranks.size()].error;
    report_.stops.push_back(
        {results().step, {fault.rank}, std::string(name_of(fault.kind)), heard});
    stops = true;
  }
  if (stops) check_stop(job(), observed, due, results());
  if (stops && report_.silent_fault && clean()) {
    results().undecided =
        concat("the job stopped before the ", report_.silent_fault->cause, " could show");
  }
  stopped_ = stopped_ || stops;
  return stops;
}

void Run::take_state(Observation observed) {
  if (!checks_values()) return;
  state_ = std::move(observed.state);
  if (state_.optimizer.size() == job().parameters().size()) {
    check_memory(job(), state_, observed, results());
  }
}

}  // namespace shardsim::harness
