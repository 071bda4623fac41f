#include "cli/validate_command.h"

#include <iostream>

#include "cli/scenario_files.h"
#include "cli/validate_output.h"
#include "formats/document.h"
#include "formats/file.h"
#include "models/determinism.h"
#include "property_tests/generator.h"
#include "scenarios/footprint.h"
#include "support/temporary_folder.h"
#include "support/text.h"
#include "validation/gpus.h"
#include "validation/session.h"

namespace shardsim::cli {
namespace {

using formats::InputError;
using validation::Source;

constexpr int default_processes = 16;
// Most of it is LibTorch's own.
constexpr double process_bytes = 256 << 20;
constexpr Seconds time_to_start{120};

class Validate {
 public:
  Validate(const CommonArguments& common, const ValidateArguments& arguments)
      : common_(common),
        arguments_(arguments),
        mpirun_{.hostfile = arguments.hostfile,
                .extra = common.passed_on,
                .start_limit = time_to_start + Seconds(arguments.timeout_seconds)},
        output_(common, arguments) {}

  ExitCode launch() {
    if (arguments_.hostfile) formats::read_text(*arguments_.hostfile, formats::max_document_bytes);
    const int limit = arguments_.processes.value_or(default_limit());
    const std::vector<Task> tasks = read_tasks(limit);
    mpirun_.processes = arguments_.cases ? limit : 1;
    for (const Task& task : tasks) {
      mpirun_.processes = std::max(mpirun_.processes, largest_dp(task.scenario));
    }
    if (const std::string lack = lack_of_gpus(); !lack.empty()) {
      output_.show(news_of_error(std::runtime_error(lack)));
      return output_.conclude();
    }
    if (arguments_.processes) {
      require_room(tasks, limit, "--processes is " + std::to_string(limit));
    } else if (mpirun_.is_local()) {
      const int room =
          std::max(static_cast<int>(scenarios::available_memory_bytes() / process_bytes), limit);
      require_room(tasks, room, concat("this machine has memory for about ", room));
    }

    std::vector<std::string> again = common_.given;
    again.insert(again.begin() + 1, "--relay");
    const MpirunEnd end = run_under_mpirun(mpirun_, again, [&](const std::string& line) {
      if (const std::optional<News> news = parse_relayed(line)) return output_.show(*news);
      std::cerr << line << "\n";
    });
    if (!output_.has_ended()) explain(end);
    return output_.conclude();
  }

  ExitCode join() {
    if (on_gpus()) models::compute_deterministically();
    ExitCode code = ExitCode::pass;
    validation::run_session(
        {.on_gpus = on_gpus(),
         .nccl = uses_nccl(),
         .timeout = Seconds(arguments_.timeout_seconds),
         .on_lost =
             [&](const mpi::Stop& stop) { return static_cast<int>(end_with(news_of_loss(stop))); },
         .on_error =
             [&](const std::exception& error) {
               return static_cast<int>(end_with(news_of_error(error)));
             }},
        [&](validation::Conductor& conductor) { code = conduct(conductor); });
    return arguments_.relays ? ExitCode::pass : code;
  }

 private:
  bool uses_nccl() const { return arguments_.backend == "nccl"; }
  bool on_gpus() const { return uses_nccl() || arguments_.device == "cuda"; }

  int default_limit() const {
    const int gpus = uses_nccl() && mpirun_.is_local() ? validation::find_gpus().count : 0;
    return std::max(gpus > 0 ? gpus : default_processes, arguments_.overrides.dp.value_or(1));
  }

  std::string lack_of_gpus() const {
    if (!on_gpus() || !mpirun_.is_local()) return "";
    const auto [count, why_none] = validation::find_gpus();
    if (!uses_nccl() || count == 0 || mpirun_.processes <= count) return why_none;
    return concat("NCCL takes one rank a GPU, and this machine has ", count, " for ",
                  mpirun_.processes,
                  " ranks; lower --dp, or share them with --backend mpi --device cuda");
  }

  // --dp sets only the first job's size, so it caps the restarts too.
  scenarios::Overrides overrides_within(int limit) const {
    scenarios::Overrides overrides = arguments_.overrides;
    if (overrides.dp || arguments_.cases || arguments_.processes) overrides.max_restart_dp = limit;
    return overrides;
  }

  std::vector<Task> read_tasks(int limit) const {
    if (arguments_.cases.has_value() != arguments_.paths.empty()) {
      throw InputError({"validate"}, "expected either scenario files or --cases");
    }
    if (uses_nccl() && arguments_.device == "cpu") {
      throw InputError({"--device"}, "NCCL needs cuda");
    }
    if (!arguments_.cases) return prepare_tasks(common_, arguments_.paths, overrides_within(limit));
    if (arguments_.overrides.dp > limit) {
      throw InputError({"--dp"}, concat("needs as many processes, and there are ", limit));
    }
    if (arguments_.overrides.hpz &&
        arguments_.overrides.dp.value_or(1) % *arguments_.overrides.hpz != 0) {
      throw InputError({"--hpz"}, "with --cases, it needs a --dp that it divides");
    }
    formats::require_writable_folder(common_.out.value_or("out"));
    return {};
  }

  static void require_room(const std::vector<Task>& tasks, int room, const std::string& reason) {
    for (const Task& task : tasks) {
      if (largest_dp(task.scenario) <= room) continue;
      throw InputError(task.scenario.dp_location,
                       concat("this scenario needs ", largest_dp(task.scenario), " processes, and ",
                              reason, "; add --dp ", std::min(room, default_processes), ", say"));
    }
  }

  // A case that is too large is not left out, but made smaller.
  Source case_within(int64_t index, int limit) const {
    Source source{concat("case ", index), "", overrides_within(limit)};
    const News scenario =
        fuzz::generate_case(std::exchange(source.overrides.seed, {}).value_or(0), index);
    source.json = scenario.dump();
    if (!source.overrides.dp && scenario["topology"]["dp"] > limit) {
      source.overrides.dp = limit - static_cast<int>(index % ((limit + 1) / 2));
    }
    return source;
  }

  ExitCode conduct(validation::Conductor& conductor) {
    const int processes = conductor.backend().world.size();
    publish(news_of_start(processes));
    std::vector<Task> tasks;
    try {
      tasks = read_tasks(processes);
      require_room(tasks, processes, concat("mpirun has started ", processes));
    } catch (const InputError& error) {
      return end_with(news_of_error(error));
    }
    const auto validate = [&](const Source& source, const std::filesystem::path& out) {
      const auto begin = std::chrono::steady_clock::now();
      validation::Validation result = validation::validate(conductor, source, {common_.jobs, out});
      publish(news_of(source, std::move(result),
                      Seconds(std::chrono::steady_clock::now() - begin).count()));
    };
    for (const Task& task : tasks) {
      validate({task.scenario.file, "", overrides_within(processes)}, task.out);
    }
    for (int64_t index = 0; index < arguments_.cases.value_or(0); ++index) {
      validate(case_within(index, processes), TemporaryFolder().path());
    }
    return end_with(news_of_end());
  }

  void publish(const News& news) {
    if (arguments_.relays) return relay(news);
    output_.show(news);
  }

  // The exit code matters only if no other process presents the results.
  ExitCode end_with(const News& news) {
    publish(news);
    return arguments_.relays ? ExitCode::inconclusive : output_.conclude();
  }

  // The job has ended without a last word.
  void explain(const MpirunEnd& end) {
    std::cerr << end.diagnostics;
    const std::string status = concat("mpirun exited with status ", end.status);
    if (end.killed_rank) {
      output_.show(news_of_loss(
          {.culprits = {*end.killed_rank},
           .message = concat("rank ", *end.killed_rank, " was killed by a signal; ", status)}));
    } else if (output_.has_started()) {
      output_.show(news_of_loss({.message = "a process died; " + status}));
    } else {
      output_.show(news_of_error(std::runtime_error("the job did not start; " + status)));
    }
  }

  const CommonArguments& common_;
  const ValidateArguments& arguments_;
  MpirunOptions mpirun_;
  ValidateOutput output_;
};

}  // namespace

ExitCode validate_command(const CommonArguments& common, const ValidateArguments& arguments) {
  Validate validate(common, arguments);
  return arguments.relays || mpi::World::is_launched() ? validate.join() : validate.launch();
}

}  // namespace shardsim::cli
