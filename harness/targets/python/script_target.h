#pragma once

#include "harness/run.h"
#include "harness/targets/python/messages.h"
#include "harness/targets/python/python_job.h"
#include "harness/targets/python/script_saves.h"
#include "harness/targets/python/step_gradients.h"

namespace shardsim::harness::python {

// After the first save from step `at` on, or once the faults have fired.
struct Restart {
  int64_t at = 0;
  PythonJobOptions processes;
  bool awaits_end = false;  // The job is not killed at that save.
  std::optional<std::vector<Snapshot>> undisturbed;
};

struct ScriptOptions {
  PythonJobOptions processes;
  RunOptions run;
  scenarios::Faults faults;
  std::filesystem::path logs;
  std::optional<Restart> restart;
  std::string job_name;  // For the logs: "equivalent-" or "".
  std::string start;     // Which of a resumed script's this is: "undisturbed-", "" or "restarted-".
  int64_t first_step = 0;
  std::function<void(int64_t steps)> progress;
};

// One start of a user's script. It runs from one pause to the next, which all its ranks share, and
// at a pause in an engine it shows its state.
class ScriptTarget final : public Target {
 public:
  // The server must outlive it.
  ScriptTarget(ForkServer& server, ScriptOptions options);
  ScriptTarget(const ScriptTarget&) = delete;
  ScriptTarget& operator=(const ScriptTarget&) = delete;
  ~ScriptTarget() override;

  std::optional<Observation> next(RunContext& run, Expectation& expected) override;
  const Job& job() const override { return engine_.job; }
  void conclude(Report& report) const override;
  const std::vector<Snapshot>& steps() const { return steps_; }

 private:
  void describe_engine(const Json& description);
  Observation unobserved(Activity activity) const;
  Observation run_on(RunContext& run);
  void take_fact(int rank, Message& message, Report& report);
  bool sort_uses_after_edits(UseListener& listener, Results& results);
  // Where the ranks have paused. Empty if there is nothing to show there.
  std::string find_pause(Results& results);
  std::optional<Observation> take_pause(const std::string& event, RunContext& run);
  Observation show_state(Activity activity);
  Observation show_step(const Json& pause, RunContext& run);
  void replay_update(const State& before, Observation& shown);
  Snapshot snapshot();
  bool is_restart_due(const Report& report) const;
  void resume(RunContext& run);
  std::string log_prefix() const;

  ForkServer& server_;
  ScriptOptions options_;
  ScriptEngine engine_;
  sim::Injector injector_;
  std::optional<PythonJob> processes_;

  int64_t step_;
  int64_t collectives_ = 0;
  bool is_paused_ = false;  // And nothing has been made of that yet.
  bool is_over_ = false;
  bool has_ended_ = false;         // The checks have been told so.
  bool needs_every_rank_ = false;  // It was ended there.
  bool has_engine_ = false;
  bool asked_for_zero3_ = false;
  bool built_zero3_ = false;
  bool has_unseen_sum_ = false;

  // Of the step under way.
  std::vector<double> losses_;
  bool losses_are_divided_ = false;  // By the number of micro-batches, so that they add up.
  StepGradients gradients_;
  std::vector<std::vector<int64_t>> batches_;  // By rank.
  std::set<int64_t> samples_;
  std::map<int, ScriptFacts::Loader> loaders_;
  std::vector<std::pair<int, Message>> uses_of_next_state_;  // With their ranks.

  ScriptSaves saves_;
  std::optional<Snapshot> loaded_;  // Before its first step.
  std::vector<Snapshot> steps_;
  std::optional<State> first_state_;  // From which that step began.
  std::optional<ResumedScript> resumed_;
};

}  // namespace shardsim::harness::python
