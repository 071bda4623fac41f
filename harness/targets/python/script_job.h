#pragma once

#include "harness/observations/digest.h"
#include "harness/observations/recorder.h"
#include "harness/targets/python/process_job.h"
#include "harness/targets/python/script_audit.h"
#include "scenarios/faults.h"

namespace shardsim::harness::python {

struct ScriptJobOptions {
  Json order;  // For python/shardsim/launch/rank.py, without what this adds.
  ProcessJobOptions processes;
  bool observes = true;  // Otherwise it shows no values.
  std::span<const sim::Fault> faults;
  std::string log_prefix;  // A path, which the rank completes.
  int64_t first_step = 0;
};

// A script's state after a step or a load.
struct Moment {
  int64_t steps = 0;
  double loss = std::nan("");
  std::vector<Json> fingerprints;  // By rank, then parameter, then part. Null for a stand-in.
};

// One start of a user's script. It runs in stretches, between pauses that all its ranks share.
class ScriptJob {
 public:
  // The host, the faults and the report must outlive it.
  ScriptJob(ForkServer& host, ScriptJobOptions options, ScriptReport& report);
  ScriptJob(const ScriptJob&) = delete;
  ScriptJob& operator=(const ScriptJob&) = delete;
  ~ScriptJob();

  // Runs to the next pause, and judges what happened on the way. False once the job is over.
  bool advance();

  struct History {
    int64_t collectives = 0;
    bool asked_for_zero3 = false;
    bool built_zero3 = false;
    std::optional<int64_t> last_save;  // The number of steps before it.
    std::optional<Moment> last_load;   // Before its first step.
    std::vector<Moment> steps;
    std::set<size_t> fired;
  };
  const History& history() const { return history_; }
  const std::vector<models::ParameterSpec>& parameters() const { return audit_.job().parameters(); }
  bool has_engine() const { return has_engine_; }
  std::string digest() const { return digest_.hex(); }

 private:
  Observation run(const Json& order, UseListener* listener);
  void hear(int rank, const Message& message, const Channel& channel, Observer& observer);
  void take_facts(const Stretch& stretch);
  bool completed(Observation& observed);
  void take_pause(const std::string& event);
  Moment moment() const;
  std::filesystem::path log_of(int rank) const;

  Results& results() { return report_.run.results; }

  ScriptJobOptions options_;
  ScriptReport& report_;
  Audit audit_;
  sim::Injector injector_;
  History history_;
  Digest digest_;
  int64_t step_;
  bool has_started_ = false;
  bool has_engine_ = false;
  bool is_over_ = false;
  // Of the step under way, on all ranks.
  std::vector<double> losses_;
  bool losses_are_divided_ = false;

  std::vector<Stretch> stretches_;
  const sim::MemoryUsage no_memory_;
  Recording recording_;
  std::deque<Recorder> recorders_;
  std::optional<ProcessJob> processes_;
};

}  // namespace shardsim::harness::python
