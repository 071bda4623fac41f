// The part of ScriptTarget that kills a script after its save, and follows its second start.
#include "harness/targets/python/script_target.h"

namespace shardsim::harness::python {
namespace {

// After a fault the restart may fail, or go back to an earlier save. `recovery` judges either.
void account_for_fault(const ScriptSaves& saves, ResumedScript& script, Report& report) {
  script.follows_fault = true;
  script.intact_save = saves.last_before_fault();
  script.is_damaged = saves.is_damaged();
  std::vector<Finding>& findings = report.results.findings;
  const auto error = std::ranges::find(findings, "error", &Finding::check);
  if (error != findings.end() && script.restarted.empty()) {
    script.refusal = *error;
    findings.clear();
    const std::string& message = script.refusal->message;
    report.note("the restart ended before its first step: " +
                message.substr(0, message.find('\n')));
  } else if (script.undisturbed && !script.undisturbed->empty()) {
    const int64_t began = script.undisturbed->back().steps - std::ssize(script.restarted);
    // A script that never looks for its save would begin at 0 too.
    if (began > 0 || !(script.intact_save || script.is_damaged)) script.saved = began;
  }
}

}  // namespace

bool ScriptTarget::is_restart_due(const Report& report) const {
  return options_.restart && report.results.is_clean() && report.unfired_faults.empty() &&
         (is_over_ || (!options_.restart->awaits_end && saves_.last() >= options_.restart->at));
}

void ScriptTarget::resume(RunContext& run) {
  Report& report = run.report;
  Restart restart = *std::exchange(options_.restart, std::nullopt);
  if (saves_.last() < restart.at && report.stops.empty()) {
    report.results.undecided =
        concat("the script made no checkpoint once ", count_of(restart.at, "step"),
               " had been taken, so there was none to resume from");
    return;
  }
  const int64_t saved = saves_.last().value_or(0);
  processes_.reset();
  is_over_ = true;
  if (report.stops.empty())
    report.stops.push_back({saved, {}, "resume_at", "killed after its save, and started again"});
  server_.damage(options_.processes.settings.at("isolation"), saves_.damage());

  restart.processes.settings["taken"] = {steps_.size(),
                                         std::ranges::count(report.steps, true, &Step::skipped)};
  const bool is_resized = restart.processes.topology.ranks != job().dp();
  ScriptTarget restarted(server_, {.processes = std::move(restart.processes),
                                   .run = options_.run,
                                   .logs = options_.logs,
                                   .job_name = options_.job_name,
                                   .start = "restarted-",
                                   .first_step = engine_.facts.counts_steps ? 0 : saved});
  follow(restarted, report, options_.run);
  resumed_ = {.saved = saved,
              .killed = steps_,
              .loaded = restarted.loaded_,
              .restarted = restarted.steps_,
              .undisturbed = std::move(restart.undisturbed),
              .is_resized = is_resized,
              .restored_state = std::move(restarted.first_state_)};
  if (step_ == saved && !run.state.weights.empty()) resumed_->saved_state = run.state;
  if (saves_.has_fault()) account_for_fault(saves_, *resumed_, report);
  if (!report.results.findings.empty())
    report.note(concat("the finding came only after the restart at step ", saved));
}

}  // namespace shardsim::harness::python
