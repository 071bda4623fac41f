#pragma once

#include <set>

#include "harness/checkpoints.h"
#include "harness/checks/checks.h"
#include "harness/observations/digest.h"
#include "harness/runner.h"
#include "harness/situations.h"

namespace shardsim::harness {

// One run of a scenario: it has a target carry out each operation, and the checks judge it.
// run_checkpoints.cpp has the operations on the disk, and all that follows a stop.
class Run {
 public:
  Run(const Scenario& scenario, Target& target, const RunOptions& options);

  Report execute() &&;

 private:
  void run_program();
  void perform(const Operation& operation, int64_t repetition);
  bool suits_the_job(const Operation& operation, int64_t repetition);
  void conclude();

  void start();
  // False if the job has ended there.
  bool prepare(const Operation& operation);
  void train(const Operation& operation);
  void judge_step(const models::Weights& current, const Observation& observed);
  // Whether each rank's pass can be compared with the reference's. If not, a note says why.
  bool has_comparable_passes();
  void evaluate(int64_t pass);
  void export_to(const std::filesystem::path& folder);
  void change(const Operation& operation);

  void save(const Operation& operation);
  void restart(const Operation& operation);
  // False if the checkpoint was refused, so that an earlier one may be tried.
  bool try_restart(Operation operation, const std::string& tag);
  void end_job();
  // Loads every checkpoint, to see that it is as it should be.
  void audit();
  Observation inspect(const std::string& tag);

  // Whether the ranks got to the end of the operation. If a fault stopped them, the job is over.
  bool completed(const Observation& observed);
  // Whether a fault stopped the job.
  bool note_faults(const Observation& observed, const Refusal& due = {});
  void take_state(Observation observed);

  const Job& job() const { return timeline_.job(); }
  Results& results() { return report_.results; }
  bool checks_values() const { return options_.depth == Depth::values; }
  bool clean() const {
    return report_.results.findings.empty() && report_.results.undecided.empty();
  }

  // A save that a stop cut short, until the audit has seen what it left.
  struct Interrupted {
    std::string tag;
    Saved saved;
    bool acknowledged = false;
  };

  const Scenario& scenario_;
  Target& target_;
  const RunOptions& options_;
  Timeline timeline_;
  Reference reference_;
  Report report_;
  Digest digest_;
  History history_;
  std::string_view activity_ = "start";  // What the history calls the next log.
  State state_;                          // As last observed.
  QuantizedBlocks blocks_;
  RepeatCheck repeats_;
  Checkpoints checkpoints_;
  Situations situations_;
  std::optional<Interrupted> interrupted_;
  std::set<size_t> fired_;
  bool running_ = true;   // The target has a job, which may have been stopped.
  bool stopped_ = false;  // The program waits for its next restart.
};

}  // namespace shardsim::harness
