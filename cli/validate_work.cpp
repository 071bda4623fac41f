#include "cli/validate_work.h"

#include <nlohmann/json.hpp>

#include "harness/targets/mpi/session.h"
#include "property_tests/generator.h"
#include "support/formats/file.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

namespace fs = std::filesystem;
using formats::InputError;

// --dp sets only the first job's size, so it caps the restarts too.
scenarios::Overrides overrides_within(const ValidateArguments& arguments, int limit) {
  scenarios::Overrides overrides = arguments.overrides;
  if (overrides.dp || arguments.cases || arguments.processes) overrides.max_restart_dp = limit;
  return overrides;
}

void require_readable_by_all(const std::string& path) {
  std::error_code ignored;
  const bool is_descriptor =
      path == "/dev/stdin" || path.starts_with("/dev/fd/") || path.starts_with("/proc/self/");
  if (is_descriptor || fs::is_other(path, ignored)) {
    throw InputError({path},
                     "other processes have to read this too, so it must be an ordinary file");
  }
}

}  // namespace

std::vector<Task> read_tasks(const CommonArguments& common, const ValidateArguments& arguments,
                             int limit) {
  if (arguments.cases.has_value() != arguments.paths.empty()) {
    throw InputError({"validate"}, "expected either scenario files or --cases");
  }
  if (arguments.uses_nccl() && arguments.device == "cpu") {
    throw InputError({"--device"}, "NCCL needs cuda");
  }
  if (arguments.hostfile) require_readable_by_all(*arguments.hostfile);
  if (!arguments.cases) {
    std::ranges::for_each(arguments.paths, require_readable_by_all);
    return prepare_tasks(common, arguments.paths, overrides_within(arguments, limit),
                         harness::validation::export_folders);
  }
  const scenarios::Overrides& overrides = arguments.overrides;
  if (overrides.dp > limit) {
    throw InputError({"--dp"}, concat("needs as many processes, and there are ", limit));
  }
  if (overrides.dp.value_or(1) % overrides.hpz.value_or(1) != 0) {
    throw InputError({"--hpz"}, "with --cases, it needs a --dp that it divides");
  }
  formats::require_writable_folder(common.out.value_or("out"));
  return {};
}

void require_processes(const std::vector<Task>& tasks, int processes, const std::string& reason) {
  for (const Task& task : tasks) {
    if (largest_dp(task.scenario) <= processes) continue;
    throw InputError(task.scenario.dp_location,
                     concat("this scenario needs ", largest_dp(task.scenario), " processes, and ",
                            reason, "; try --dp ", std::min(processes, default_processes)));
  }
}

harness::validation::Source source_of(const Task& task, const ValidateArguments& arguments,
                                      int limit) {
  return {task.scenario.file, "", overrides_within(arguments, limit)};
}

// A case that is too large is not left out, but made smaller.
harness::validation::Source source_of_case(int64_t index, const ValidateArguments& arguments,
                                           int limit) {
  scenarios::Overrides overrides = overrides_within(arguments, limit);
  const auto scenario = fuzz::generate_case(std::exchange(overrides.seed, {}).value_or(0), index);
  if (!overrides.dp && scenario["topology"]["dp"] > limit) {
    overrides.dp = limit - static_cast<int>(index % ((limit + 1) / 2));
  }
  return {concat("case ", index), scenario.dump(), overrides};
}

}  // namespace shardsim::cli
