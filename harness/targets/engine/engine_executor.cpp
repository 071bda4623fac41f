#include <utility>

#include "engine/checkpoint.h"
#include "harness/targets/engine/rank_pool.h"
#include "scenarios/scenario.h"
#include "support/formats/document.h"

namespace shardsim::harness {
namespace {

class EngineExecutor final : public Executor {
 public:
  EngineExecutor(const Scenario& scenario, std::unique_ptr<RankPool> pool)
      : scenario_(scenario), job_(scenario.job), exporter_(job_.model), pool_(std::move(pool)) {
    scenario.written_config.require_stage_3("shardsim's engine");
    pool_->launch(job_, scenario.dp_location);
  }

  Observation execute(Activity activity, const Expectation& task, UseListener* listener) override {
    Command command{.activity = activity, .number = task.pass, .tag = task.tag};
    if (activity == Activity::export_model) return export_to(task.folder);
    if (activity == Activity::load) command.step_left = restart(task.tag, *task.operation);
    if (activity == Activity::inspection) command.step_left = restart(task.tag, {});
    if (activity == Activity::change) {
      command.number = task.operation - scenario_.program.data();
      job_.model = task.plan.after;
    }

    Observation observed =
        pool_->carry_out(command, job_, {&task.values, &task.plan, &task.earlier_model}, listener);
    if (activity == Activity::step && observed.incidents.empty()) job_.advance(1);
    if (activity == Activity::inspection) job_.step = *command.step_left;
    if (activity == Activity::evaluation) return observed;
    observed.state.progress = observed.ranks[0].progress;
    observed.state.cursor = job_.cursor;
    for (RankObservation& own : observed.ranks) {
      if (!job_.buffers.empty()) observed.state.buffers.push_back(std::move(own.buffers));
    }
    observed.state.structure = models::structure_of(job_.model);
    return observed;
  }

 private:
  Observation export_to(const std::filesystem::path& folder) {
    Observation observed;
    exporter_.write(job_, folder, [&](std::span<const int> positions, const Exporter::Take& take) {
      const Command gather{.activity = Activity::export_model,
                           .positions = {positions.begin(), positions.end()}};
      observed = pool_->carry_out(gather, job_, {.take = take}, nullptr);
      return observed.incidents.empty();
    });
    return observed;
  }

  // Launches the ranks that are to load it, and returns the step that the last ones were at.
  int64_t restart(const std::string& tag, const Operation& operation) {
    const int64_t step_before = job_.step;
    job_ = scenario_.job;
    job_.topology.ranks = operation.dp;
    job_.config.zero.hpz = operation.hpz;
    try {
      CheckpointMetadata metadata = read_checkpoint_metadata(pool_->storage(), tag);
      job_.step = std::stoll(metadata["step"]);
      job_.cursor = std::stoull(metadata["cursor"]);
      job_.model =
          models::with_structure(job_.model, formats::parse_json(metadata["structure"], {tag}));
    } catch (const CheckpointError&) {
      // The ranks are about to refuse it, and to say why.
      job_.step = step_before;
    }
    pool_->launch(job_, operation.location);
    return step_before;
  }

  const Scenario& scenario_;
  Job job_;
  Exporter exporter_;
  std::unique_ptr<RankPool> pool_;
};

}  // namespace

std::unique_ptr<Executor> make_engine_executor(const Scenario& scenario,
                                               std::unique_ptr<RankPool> pool) {
  return std::make_unique<EngineExecutor>(scenario, std::move(pool));
}

std::unique_ptr<Executor> make_engine_executor(const Scenario& scenario, EngineOptions options) {
  return make_engine_executor(scenario, make_simulated_ranks(scenario, std::move(options)));
}

Report run_scenario(const Scenario& scenario, const RunOptions& options) {
  return run_scenario(scenario,
                      *make_engine_executor(scenario, EngineOptions{options.jobs, options.tick}),
                      options);
}

}  // namespace shardsim::harness
