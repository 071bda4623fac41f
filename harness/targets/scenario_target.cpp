#include "harness/targets/scenario_target.h"

#include <deque>
#include <ranges>

#include "harness/checks/refusal.h"
#include "harness/reference/reference.h"
#include "harness/targets/save_history.h"
#include "support/named.h"

namespace shardsim::harness {
namespace {

using Kind = Operation::Kind;

std::vector<sim::FiredFault> damage_in(const Observation& observed) {
  std::vector<sim::FiredFault> damage = observed.fired;
  std::erase_if(damage, [](const auto& it) { return it.promise() != sim::Promise::refused_load; });
  return damage;
}

bool is_power_loss(const sim::FiredFault& fired) {
  return fired.promise() == sim::Promise::stop && fired.fault.kind->change_disk != nullptr;
}

// Whether a load has met this checkpoint, and restored it or refused it for its damage.
bool has_met(const Observation& loaded, const std::string& tag, const Checkpoint& saved) {
  const std::string& error = loaded.ranks[0].error;
  return error.empty() ? saved.damage.empty() && differences_from(saved, loaded).empty()
                       : Refusal::of(tag, &saved).is_given_by(error);
}

// Each operation becomes tasks. A task yields at most one observation, and may put others first.
class ScenarioTarget final : public Target {
 public:
  ScenarioTarget(const Scenario& scenario, Executor& executor, const RunOptions& options)
      : scenario_(scenario), executor_(executor), options_(options), timeline_(scenario.job) {
    tasks_ = {[this] { build(); }, [this] { go_to(0, 0); }};
  }

  std::optional<Observation> next(RunContext& run, Expectation& expected) override {
    run_ = &run;
    expected_ = &expected;
    while (!observed_ && !tasks_.empty()) {
      const Task task = std::move(tasks_.front());
      tasks_.pop_front();
      task();
    }
    return std::exchange(observed_, std::nullopt);
  }

  const Job& job() const override { return timeline_.job(); }

  void conclude(Report& report) const override {
    Results& results = report.results;
    // A skip that a fault called for is what such a scenario is about. One that expects a finding
    // has failed without it.
    if (checks_values() && results.is_clean() && !has_fired_ && report.expected_finding.empty() &&
        !report.steps.empty() && std::ranges::all_of(report.steps, &Step::skipped)) {
      results.undecided = every_step_skipped;
    }
    if (const std::string missed = report.missed_fault(); !missed.empty())
      report.note(missed.substr(0, missed.find('\n')));
    if (!report.expected_finding.empty() && report.verdict() == Verdict::fail) {
      report.note(concat("the expected '", report.expected_finding, "' finding did not occur"));
    }
    if (!results.undecided.empty()) {
      report.note(concat("step ", results.step, " could not be checked: ", results.undecided));
    } else if (checks_values() && report.verdict() == Verdict::inconclusive) {
      report.note("the program does nothing to check");
    }
  }

 private:
  using Task = std::function<void()>;

  // A save that a stop cut short, until an inspection has seen what it left.
  struct InterruptedSave {
    std::string tag;
    Checkpoint attempted;
    bool was_acknowledged = false;  // To any rank.
  };

  void then(std::initializer_list<Task> tasks) { tasks_.insert(tasks_.begin(), tasks); }

  const Observation& show(Activity activity, UseListener* listener = nullptr) {
    Observation observed = executor_.execute(activity, *expected_, listener);
    observed.activity = activity;
    has_fired_ = has_fired_ || !observed.fired.empty();
    is_stopped_ = is_stopped_ || observed.has_fault_that(sim::Promise::stop);
    if (std::ranges::any_of(observed.fired, is_power_loss)) saves_.lose_power();
    return observed_.emplace(std::move(observed));
  }

  void go_to(size_t position, int64_t repetition) {
    if (position == scenario_.program.size()) {
      return then(
          {[this] { end_job(/*is_last=*/true); }, [this] { inspect_checkpoints(has_fired_); }});
    }
    const Operation& operation = scenario_.program[position];
    if (repetition == operation.count || (is_stopped_ && operation.kind != Kind::restart)) {
      return then({[=, this] { go_to(position + 1, 0); }});
    }
    then({[=, this] { go_to(position, repetition + 1); }});
    run_->report.results.step = job().step;
    if (!run_->report.stops.empty() && !suits_the_job(operation, repetition)) return;
    if (initialize_for(operation)) then({[&, repetition] { perform(operation, repetition); }});
  }

  // The program was validated without faults. After one, it may go on from an older model.
  bool suits_the_job(const Operation& operation, int64_t repetition) {
    try {
      if (operation.kind == Kind::change) timeline_.plan(operation);
      if (operation.kind == Kind::train)
        job().require_data(job().config.accumulation_steps, operation.location);
      if (operation.kind == Kind::evaluate) job().require_data(repetition + 1, operation.location);
      return true;
    } catch (const formats::InputError& error) {
      run_->report.note(
          concat("the program cannot go on from the checkpoint that it got: ", error.what()));
      is_stopped_ = true;
      return false;
    }
  }

  void build() {
    expected_->values = models::initial_weights(job().model, job().seed);
    show(Activity::build);
  }

  // False if the job has ended there.
  bool initialize_for(const Operation& operation) {
    if (!executor_.initializes_before(operation)) return true;
    const Observation& observed = show(Activity::initialize);
    if (!observed.is_complete()) return false;
    const DType model_type = job().parameters()[0].dtype;
    expected_->values = run_->state.weights;
    for (size_t p = 0; p < expected_->values.size(); ++p) {
      const std::optional<Declaration>& declared = observed.state.declared[p];
      if (!declared || declared->dtype != model_type) continue;
      timeline_.retype(p, model_type);
      for (float& value : expected_->values[p]) value = reference_rounding(model_type, value);
    }
    if (job().conventions.steps_when_built) expected_->values.clear();
    return true;
  }

  void perform(const Operation& operation, int64_t repetition) {
    Expectation& expected = *expected_;
    switch (operation.kind) {
      case Kind::train:
        if (show(Activity::step, run_->listen()).is_complete()) {
          then({[&] { timeline_.follow(operation, 1); }});
        }
        break;
      case Kind::evaluate:
        expected.pass = repetition;
        show(Activity::evaluation, run_->listen());
        break;
      case Kind::export_model:
        expected = {.earlier_model = scenario_.job.model, .folder = options_.out / operation.name};
        show(Activity::export_model);
        break;
      case Kind::change:
        expected = {.operation = &operation,
                    .plan = timeline_.plan(operation),
                    .earlier_model = job().model};
        expected.values = expected.plan.values();
        timeline_.follow(operation, 1);
        show(Activity::change);
        break;
      case Kind::save:
        save(operation.name);
        break;
      case Kind::restart:
        then({[this] { end_job(/*is_last=*/false); }, [this] { inspect_checkpoints(is_stopped_); },
              [&] { restart(operation, 0); }});
        break;
    }
  }

  void save(const std::string& tag) {
    expected_->tag = tag;
    const Observation& observed = show(Activity::save);
    Checkpoint saved{job(), run_->state, damage_in(observed)};
    if (observed.is_complete()) return saves_.add(tag, std::move(saved), /*was_acknowledged=*/true);
    interrupted_ = {tag, std::move(saved),
                    std::ranges::any_of(observed.ranks, &RankObservation::finished)};
  }

  // Without a tag of its own, it goes back one checkpoint for each that has been refused.
  void restart(const Operation& operation, size_t refused) {
    is_stopped_ = true;
    std::vector<Stop>& stops = run_->report.stops;
    int64_t& step = run_->report.results.step;
    const std::vector<std::string> tags = saves_.tags();
    if (operation.from_newest && tags.empty())
      stops.push_back({step, {}, "no_checkpoint", "no save was completed"});
    if (refused == (operation.from_newest ? tags.size() : 1)) return;

    Checkpoint* saved = expect_checkpoint(operation.from_newest ? tags[refused] : operation.name);
    expected_->operation = &operation;
    expected_->is_fallback = refused > 0;
    timeline_.restart(operation, saved != nullptr ? saved->job : job());
    step = job().step;
    const Observation& observed = show(Activity::load);
    is_running_ = true;
    if (saved != nullptr) std::ranges::copy(damage_in(observed), std::back_inserter(saved->damage));
    if (saved != nullptr && saved->damage.empty()) {
      is_stopped_ = !observed.is_complete();
    } else if (!observed.incidents.empty() && !observed.has_fault_that(sim::Promise::stop)) {
      Stop& stop = stops.emplace_back(Stop{step, {}, "no_checkpoint", observed.ranks[0].error});
      if (saved != nullptr) {
        stop.ranks = {saved->damage[0].fault.rank};
        stop.cause = saved->damage[0].fault.kind->name;
      }
      then({[this] { end_job(/*is_last=*/false); },
            [&, refused] { restart(operation, refused + 1); }});
    }
  }

  void end_job(bool is_last) {
    expected_->is_last = is_last;
    if (std::exchange(is_running_, false)) show(Activity::end);
  }

  void inspect_checkpoints(bool is_due) {
    if (!is_due || !checks_values() || !job().stands_for.empty()) return;
    if (auto cut_short = std::exchange(interrupted_, std::nullopt)) inspect_interrupted(*cut_short);
    const std::vector<std::string> tags = saves_.tags();
    for (const std::string& tag : std::views::reverse(tags)) then({[=, this] { inspect(tag); }});
  }

  const Observation& inspect(const std::string& tag) {
    expect_checkpoint(tag);
    const Observation& loaded = show(Activity::inspection);
    executor_.execute(Activity::end, {}, nullptr);
    saves_.forget_undone(tag, [&](const Checkpoint& it) { return has_met(loaded, tag, it); });
    expect_checkpoint(tag);
    return loaded;
  }

  // It may have left the new checkpoint or the earlier one, unless a rank was told that it is done.
  void inspect_interrupted(InterruptedSave& save) {
    const Observation& loaded = inspect(save.tag);
    expected_->was_committed = save.was_acknowledged || has_met(loaded, save.tag, save.attempted);
    if (*expected_->was_committed)
      saves_.add(save.tag, std::move(save.attempted), save.was_acknowledged);
    expect_checkpoint(save.tag);
  }

  Checkpoint* expect_checkpoint(const std::string& tag) {
    Checkpoint* saved = saves_.find(tag);
    expected_->tag = tag;
    expected_->checkpoint = saved;
    return saved;
  }

  bool checks_values() const { return options_.depth == Depth::values; }

  const Scenario& scenario_;
  Executor& executor_;
  const RunOptions& options_;
  Timeline timeline_;
  std::deque<Task> tasks_;

  // During a call of `next`.
  RunContext* run_ = nullptr;
  Expectation* expected_ = nullptr;
  std::optional<Observation> observed_;

  SaveHistory saves_;
  std::optional<InterruptedSave> interrupted_;
  bool has_fired_ = false;
  bool is_running_ = true;   // The executor has a job, which may have been stopped.
  bool is_stopped_ = false;  // The program waits for its next restart.
};

}  // namespace

std::string expected_finding_of(const Scenario& scenario) {
  const formats::Names names = names_of(check_kinds());
  return scenario.expected_finding ? std::string(names[scenario.expected_finding->one_of(names)])
                                   : "";
}

double expected_ticks(const Scenario& scenario) {
  double passes = 0;
  walk_program(scenario.job, scenario.program, [&](const Operation& operation, const Job& job) {
    const double count = static_cast<double>(operation.count) * job.dp();
    if (operation.kind == Kind::train) passes += count * job.config.accumulation_steps;
    if (operation.kind == Kind::evaluate) passes += count;
  });
  return 2 * passes;
}

Report run_scenario(const Scenario& scenario, Executor& executor, const RunOptions& options) {
  ScenarioTarget target(scenario, executor, options);
  const Job& job = scenario.job;
  return run(target,
             {.scenario = scenario.file,
              .seed = job.seed,
              .dp = job.dp(),
              .hpz = job.config.zero.hpz,
              .expected_finding = expected_finding_of(scenario),
              .notes = scenario.notes},
             scenario.faults, options);
}

}  // namespace shardsim::harness
