#include "scenarios/runner.h"

#include <algorithm>

#include "formats/file.h"
#include "scenarios/checks/checks.h"
#include "scenarios/digest.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

namespace fs = std::filesystem;

class Run {
 public:
  Run(const Scenario& scenario, Target& target, const RunOptions& options)
      : scenario_(scenario),
        target_(target),
        options_(options),
        reference_{scenario, options.jobs, options.tick},
        report_{.scenario = scenario.file,
                .seed = scenario.seed,
                .dp = scenario.dp(),
                .hpz = scenario.config.zero.hpz,
                .expected_finding = scenario.expected_finding,
                .notes = scenario.notes} {}

  Report execute() && {
    start();
    for (const Operation& operation : scenario_.program) {
      for (int64_t i = 0; i < operation.count && clean(); ++i) {
        ledger().step = std::ssize(report_.steps);
        if (operation.kind == Operation::Kind::train) train();
        if (operation.kind == Operation::Kind::evaluate) evaluate(i);
        if (operation.kind == Operation::Kind::export_model)
          export_to(options_.out / operation.name);
      }
    }
    if (clean()) {
      const Observation observed = target_.stop();
      if (completed(observed)) check_memory_returned(scenario_, observed, ledger());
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
    return std::move(report_);
  }

 private:
  void start() {
    const models::Weights weights = models::initial_weights(scenario_.model, scenario_.seed);
    Observation observed = target_.start(weights);
    if (!completed(observed)) return;
    check_initial_weights(scenario_, weights, observed.state, ledger());
    check_memory(scenario_, observed, ledger());
    digest_.add(observed);
    state_ = std::move(observed.state);
  }

  void train() {
    WeightsCheck weights(scenario_, state_.weights);
    Observation observed = target_.train(ledger().step, weights);
    weights.report(ledger());
    if (!completed(observed)) return;
    report_.steps.push_back(observed.ranks[0].summary);
    report_.traffic += observed.traffic;
    digest_.add(observed);

    // Each check takes for granted what the one before it has verified.
    if (clean()) {
      const ReferencePass expected = reference_.train(state_.weights, ledger().step);
      check_losses(scenario_, expected, observed, ledger());
      if (clean()) check_gradients(scenario_, expected, observed, ledger());
    }
    if (clean()) check_update(scenario_, state_, observed, options_.jobs, ledger());
    check_memory(scenario_, observed, ledger());
    state_ = std::move(observed.state);
  }

  void evaluate(int64_t pass) {
    WeightsCheck weights(scenario_, state_.weights);
    const Observation observed = target_.evaluate(ledger().step, pass, weights);
    weights.report(ledger());
    if (!completed(observed)) return;
    double sum = 0;
    for (const RankObservation& rank : observed.ranks) sum += rank.losses.at(0);
    report_.evaluations.push_back({ledger().step, sum / scenario_.dp()});
    digest_.add(observed);

    if (clean())
      check_losses(scenario_, reference_.evaluate(state_.weights, ledger().step, pass), observed,
                   ledger());
    check_memory(scenario_, observed, ledger());
  }

  void export_to(const fs::path& folder) {
    const Observation observed = target_.export_to(folder);
    if (!completed(observed)) return;
    report_.exports.push_back(folder);
    check_export(scenario_, state_.weights, folder, ledger());
    check_memory(scenario_, observed, ledger());
  }

  // Whether the ranks got to the end of the operation.
  bool completed(const Observation& observed) {
    check_incidents(scenario_, observed, ledger());
    for (const RankObservation& rank : observed.ranks) {
      report_.peak_bytes = std::max(report_.peak_bytes, rank.memory.peak_bytes);
    }
    return observed.incidents.empty();
  }

  Ledger& ledger() { return report_.ledger; }
  bool clean() const { return report_.ledger.findings.empty() && report_.ledger.undecided.empty(); }

  const Scenario& scenario_;
  Target& target_;
  const RunOptions& options_;
  Reference reference_;
  Report report_;
  Digest digest_;
  State state_;  // As last observed.
};

}  // namespace

double expected_ticks(const Scenario& scenario) {
  double passes = 0;
  for (const Operation& operation : scenario.program) {
    const auto count = static_cast<double>(operation.count);
    if (operation.kind == Operation::Kind::train)
      passes += count * scenario.config.accumulation_steps;
    if (operation.kind == Operation::Kind::evaluate) passes += count;
  }
  return 2 * passes * scenario.dp();
}

void require_exportable(const Scenario& scenario, const fs::path& out) {
  const auto* lm = std::get_if<models::CausalLmSpec>(&scenario.model);
  for (const Operation& operation : scenario.program) {
    if (operation.kind != Operation::Kind::export_model) continue;
    const fs::path folder = out / operation.name;
    std::error_code ignored;
    if (lm != nullptr && fs::equivalent(folder, lm->source_folder, ignored)) {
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
