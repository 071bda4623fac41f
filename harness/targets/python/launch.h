// A user's own training script, from the choice of ranks to the report.
#pragma once

#include "harness/targets/python/framework_run.h"
#include "scenarios/faults.h"

namespace shardsim::harness::python {

struct Launch {
  std::string script;
  bool is_module = false;
  std::string local_rank_flag;  // That its launcher would put before the arguments, if any.
  std::vector<std::string> arguments;
  std::optional<int64_t> steps;  // After which training ends. 0 for all.
  bool is_full_size = false;     // No miniature is made.
  bool plans = false;            // It ends where its engine would be built, and describes that.
  Topology topology;
  uint64_t seed = 0;
  scenarios::Faults faults;
  std::optional<int64_t> resume_at;  // Kills the job after its first save from this step on.
  // It is not killed, but ends after its last save, and so has no undisturbed run to be held to.
  bool resumes_after_its_end = false;
  std::optional<int> resume_dp;
  std::vector<std::string> resume_arguments;  // After the others, once it is started again.
  RankSelection selection;
  double timeout_seconds = 600;  // For a rank to get to its next collective.
  int jobs = 1;
  bool allows_writes = false;      // To the real files.
  bool prefers_own_files = false;  // Even so it gets a view of its own, where the system has one.
  bool allows_network = false;
  std::filesystem::path logs;       // For the output of the ranks after the first.
  bool keeps_stdout_clear = false;  // Rank 0's then goes to standard error.
  bool is_quiet = false;            // Or to its log.
  // It judges its own values. So it needs no engine, and its streams are watched all the same.
  bool is_test = false;
  std::string working_folder;  // Empty for ours.
};

struct Progress {
  std::function<void(int64_t steps)> on_step;  // Hears how many have been taken.
  std::function<void(const std::string& how)> on_new_start = [](const std::string&) {};
  OnObserved on_observed;
};

// Those that a launch may write.
std::vector<std::filesystem::path> log_files(const Launch& launch);

// Throws InputError if the script is not Python, DeepSpeed refuses its configuration, or a fault
// never fires.
Report run_script(ForkServer& server, const Launch& launch, const Progress& progress = {});

}  // namespace shardsim::harness::python
