#include "scenarios/runner.h"

#include <algorithm>

#include "formats/file.h"
#include "scenarios/checks/checks.h"
#include "scenarios/digest.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

namespace fs = std::filesystem;
using Kind = Operation::Kind;

class Run {
 public:
  Run(const Scenario& scenario, Target& target, const RunOptions& options)
      : scenario_(scenario),
        target_(target),
        options_(options),
        timeline_(scenario.job),
        reference_{timeline_.job(), options.jobs, options.tick},
        report_{.scenario = scenario.file,
                .seed = job().seed,
                .dp = job().dp(),
                .hpz = job().config.zero.hpz,
                .expected_finding = scenario.expected_finding,
                .notes = scenario.notes} {}

  Report execute() && {
    start();
    for (const Operation& operation : scenario_.program) {
      for (int64_t i = 0; i < operation.count && clean(); ++i) perform(operation, i);
    }
    if (clean()) stop();
    conclude();
    return std::move(report_);
  }

 private:
  void perform(const Operation& operation, int64_t repetition) {
    ledger().step = job().step;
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

  void conclude() {
    for (Finding& finding : ledger().findings) {
      const int position = models::Positions(job().parameters())(finding.parameter);
      if (position >= 0) finding.shape = job().parameters()[position].shape;
    }
    if (!report_.steps.empty() && std::ranges::all_of(report_.steps, &Step::skipped)) {
      report_.notes.emplace_back("every step overflowed and was skipped, so no update was checked");
    }
    if (report_.expected_finding && report_.verdict() == Verdict::fail) {
      report_.notes.push_back(
          concat("the expected '", name_of(*report_.expected_finding), "' finding did not occur"));
    }
    if (!ledger().undecided.empty()) {
      report_.notes.push_back(
          concat("step ", ledger().step, " could not be checked: ", ledger().undecided));
    } else if (report_.verdict() == Verdict::inconclusive) {
      report_.notes.emplace_back("the program does nothing to check");
    }
    std::ranges::stable_sort(ledger().findings, {}, &Finding::check);
    report_.digest = digest_.hex();
  }

  void start() {
    const models::Weights weights = models::initial_weights(job().model, job().seed);
    Observation observed = target_.start(weights);
    if (!completed(observed)) return;
    check_initial_weights(job(), weights, observed.state, ledger());
    digest_.add(observed);
    take_state(std::move(observed));
  }

  void train(const Operation& operation) {
    const auto computing = computing_weights(job(), state_.weights);
    const models::Weights& current = computing ? *computing : state_.weights;
    WeightsCheck weights(job(), current);
    Observation observed = target_.train(weights);
    weights.report(ledger());
    if (!completed(observed)) return;
    report_.steps.push_back({observed.ranks[0].summary, job().step});
    report_.traffic += observed.traffic;
    digest_.add(observed);

    // Each check takes for granted what the one before it has verified.
    if (clean()) {
      const double loss_scale = state_.progress.loss_scale.value;
      const ReferencePass expected = reference_.train(current, loss_scale);
      check_losses(job(), expected, observed, ledger());
      if (clean()) check_gradients(job(), expected, loss_scale, observed, ledger());
    }
    if (clean()) check_update(job(), state_, observed, options_.jobs, ledger());
    if (clean()) resume_.on_step(job(), state_, observed, ledger());
    timeline_.follow(operation, 1);
    take_state(std::move(observed));
  }

  void evaluate(int64_t pass) {
    const auto computing = computing_weights(job(), state_.weights);
    const models::Weights& current = computing ? *computing : state_.weights;
    WeightsCheck weights(job(), current);
    const Observation observed = target_.evaluate(pass, weights);
    weights.report(ledger());
    if (!completed(observed)) return;
    double sum = 0;
    for (const RankObservation& rank : observed.ranks) sum += rank.losses.at(0);
    report_.evaluations.push_back({job().step, sum / job().dp()});
    digest_.add(observed);

    if (clean()) check_losses(job(), reference_.evaluate(current, pass), observed, ledger());
    check_memory(job(), state_, observed, ledger());
  }

  void export_to(const fs::path& folder) {
    const Observation observed = target_.export_to(folder);
    if (!completed(observed)) return;
    report_.exports.push_back(folder);
    check_export(job(), scenario_.job.model, state_.weights, folder, ledger());
    check_memory(job(), state_, observed, ledger());
  }

  void change(const Operation& operation) {
    const models::ModelSpec model_before = job().model;
    const models::Plan plan = timeline_.plan(operation.change);
    const models::Weights values = plan.values();
    timeline_.follow(operation, 1);
    Observation observed = target_.change(plan, values);
    if (!completed(observed)) return;
    check_surgery(job(), {model_before, state_, plan, values}, observed, ledger());
    take_state(std::move(observed));
  }

  void save(const Operation& operation) {
    timeline_.follow(operation, 1);
    Observation observed = target_.save(operation.name);
    if (!completed(observed)) return;
    resume_.on_save(job(), operation.name, state_, observed, ledger());
    take_state(std::move(observed));
  }

  void restart(const Operation& operation) {
    stop();
    if (!clean()) return;
    timeline_.follow(operation, 1);
    ledger().step = job().step;
    Observation observed = target_.restart(operation);
    if (!completed(observed)) return;
    resume_.on_restart(job(), operation.name, observed, ledger());
    take_state(std::move(observed));
  }

  void stop() {
    const Observation observed = target_.stop();
    if (completed(observed)) check_memory_returned(job(), observed, ledger());
  }

  void take_state(Observation observed) {
    state_ = std::move(observed.state);
    if (state_.optimizer.size() == job().parameters().size()) {
      check_memory(job(), state_, observed, ledger());
    }
  }

  // Whether the ranks got to the end of the operation.
  bool completed(const Observation& observed) {
    check_incidents(job(), observed, ledger());
    for (const RankObservation& rank : observed.ranks) {
      report_.peak_bytes = std::max(report_.peak_bytes, rank.memory.peak_bytes);
    }
    return observed.incidents.empty();
  }

  const Job& job() const { return timeline_.job(); }
  Ledger& ledger() { return report_.ledger; }
  bool clean() const { return report_.ledger.findings.empty() && report_.ledger.undecided.empty(); }

  const Scenario& scenario_;
  Target& target_;
  const RunOptions& options_;
  Timeline timeline_;
  Reference reference_;
  ResumeCheck resume_;
  Report report_;
  Digest digest_;
  State state_;  // As last observed.
};

}  // namespace

double expected_ticks(const Scenario& scenario) {
  double passes = 0;
  walk_program(scenario.job, scenario.program, [&](const Operation& operation, const Job& job) {
    const double count = static_cast<double>(operation.count) * job.dp();
    if (operation.kind == Kind::train) passes += count * job.config.accumulation_steps;
    if (operation.kind == Kind::evaluate) passes += count;
  });
  return 2 * passes;
}

void require_exportable(const Scenario& scenario, const fs::path& out) {
  std::vector<fs::path> sources;
  if (const auto* lm = std::get_if<models::CausalLmSpec>(&scenario.job.model)) {
    sources.push_back(lm->source_folder);
  }
  for (const Operation& operation : scenario.program) {
    if (const auto* lora = std::get_if<models::AddLora>(&operation.change.what)) {
      sources.push_back(lora->folder);
    }
  }
  for (const Operation& operation : scenario.program) {
    if (operation.kind != Kind::export_model) continue;
    const fs::path folder = out / operation.name;
    std::error_code ignored;
    if (std::ranges::any_of(sources, [&](const fs::path& source) {
          return fs::equivalent(folder, source, ignored);
        })) {
      throw formats::InputError(
          operation.location,
          concat("an export to ", folder,
                 " would replace the model's own files; choose another name or --out"));
    }
    formats::require_writable_folder(folder);
  }
}

Report run_scenario(const Scenario& scenario, Target& target, const RunOptions& options) {
  return Run(scenario, target, options).execute();
}

Report run_scenario(const Scenario& scenario, const RunOptions& options) {
  return run_scenario(scenario, *make_engine_target(scenario, {options.jobs, options.tick}),
                      options);
}

}  // namespace shardsim::scenarios
