// Each command, with its own arguments. All of them throw InputError.
#pragma once

#include "cli/command.h"
#include "cli/job_command.h"
#include "harness/targets/python/framework_run.h"
#include "harness/targets/python/launch.h"
#include "planning/full_size_job.h"

namespace shardsim::cli {

struct RunArguments {
  std::vector<std::string> paths;
  planning::JobFiles files;  // In place of those.
  scenarios::Overrides overrides;
  harness::python::RankSelection selection;
  std::string device = "cpu";
};

// Every scenario is read and validated before the first one runs.
ExitCode run_command(const CommonArguments& given, const RunArguments& arguments);

struct LaunchArguments {
  harness::python::Launch launch;  // As far as flags give it directly.
  StatedTopology topology;
  std::vector<std::string> faults;
};

// The script or the command is `common.passed_on`.
ExitCode launch_command(const CommonArguments& common, const LaunchArguments& arguments);

struct PlanArguments {
  planning::JobFiles files;
  scenarios::Overrides overrides;
  std::optional<int64_t> gpu_bytes;
  bool allows_writes = false;  // To a command, which is `common.passed_on`.
  bool allows_network = false;
};

// Hazards are no findings, so it never fails.
ExitCode plan_command(const CommonArguments& common, const PlanArguments& arguments);

struct FuzzArguments {
  uint64_t seed = 0;
  std::optional<int64_t> cases;
  std::optional<double> seconds;
  bool until_first_failure = false;
  std::optional<std::string> baseline;
  std::optional<std::string> corpus;
  std::optional<std::string> config;
  std::vector<std::string> trainer;  // Arguments for its "auto", as KEY=VALUE.
};

struct FailingFile {
  std::string path;
};

// Under mpirun, all the processes share one campaign.
ExitCode fuzz_command(const CommonArguments& common, const FuzzArguments& arguments);
ExitCode shrink_command(const CommonArguments& given, const FailingFile& arguments);
ExitCode reproduce_command(const CommonArguments& given, const FailingFile& arguments);

struct BisectArguments {
  std::string good;
  std::string bad;
  std::optional<std::string> checkout;
};

// The command to try is `common.passed_on`.
ExitCode bisect_command(const CommonArguments& common, const BisectArguments& arguments);

struct SweepArguments {
  std::string path;
  std::string fault;  // The name of a kind.
  std::vector<int> ranks;
  scenarios::Overrides overrides;
};

ExitCode sweep_command(const CommonArguments& common, const SweepArguments& arguments);

struct ValidateArguments {
  std::vector<std::string> paths;
  std::optional<int64_t> cases;
  scenarios::Overrides overrides;  // With `cases`, the seed picks them.
  std::string backend;             // Empty for the default.
  std::optional<int64_t> steps;    // Of a script.
  std::optional<std::string> device;
  std::optional<int> processes;
  double timeout_seconds = 60;
  std::optional<std::string> hostfile;
  bool allows_writes = false;  // To a script, as is the next.
  bool allows_network = false;
  bool relays = false;  // Another `validate` has started this process, and presents the results.

  bool uses_nccl() const { return backend == "nccl"; }
  bool on_gpus() const { return uses_nccl() || device == "cuda"; }
};

// For our engine it starts mpirun, unless this process was started by it.
ExitCode validate_command(const CommonArguments& common, const ValidateArguments& given);

// Prints the path of the example or regression of that name, or else of each example.
ExitCode examples_command(const std::string& name);

ExitCode schema_command();

// Reads the command line, and runs the command that it names. Throws what that throws.
ExitCode dispatch(int argc, char** argv);

// Prints the one line of an error.
ExitCode fail(ExitCode code, std::string_view message);

}  // namespace shardsim::cli
