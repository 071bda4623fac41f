#include <utility>

#include "engine/checkpoint.h"
#include "harness/targets/engine/rank_pool.h"
#include "scenarios/scenario.h"
#include "support/formats/document.h"

namespace shardsim::harness {
namespace {

class EngineTarget final : public Target {
 public:
  EngineTarget(const Scenario& scenario, std::unique_ptr<RankPool> pool)
      : scenario_(scenario), job_(scenario.job), exporter_(job_.model), pool_(std::move(pool)) {
    pool_->launch(job_, scenario.dp_location);
  }

  Observation start(const models::Weights& weights) override {
    return with_position(carry_out({Command::Kind::build}, {.values = &weights}));
  }

  Observation train(UseListener& listener) override {
    Observation observed = carry_out({Command::Kind::train}, {}, &listener);
    if (observed.incidents.empty()) job_.advance(1);
    return with_position(std::move(observed));
  }

  Observation evaluate(int64_t pass, UseListener& listener) override {
    return carry_out({Command::Kind::evaluate, pass}, {}, &listener);
  }

  Observation change(int64_t position, const models::Plan& plan,
                     const models::Weights& values) override {
    const models::ModelSpec before = std::exchange(job_.model, plan.after);
    return with_position(carry_out({Command::Kind::change, position}, {&values, &plan, &before}));
  }

  Observation export_to(const std::filesystem::path& folder) override {
    Observation observed;
    exporter_.write(job_, folder, [&](std::span<const int> positions, const Exporter::Take& take) {
      observed = carry_out(
          {.kind = Command::Kind::gather, .positions = {positions.begin(), positions.end()}},
          {.take = take});
      return observed.incidents.empty();
    });
    return observed;
  }

  Observation save(const std::string& tag) override {
    return with_position(carry_out({.kind = Command::Kind::save, .tag = tag}));
  }

  Observation stop() override { return carry_out({Command::Kind::end}); }

  Observation restart(const Operation& operation) override {
    return load(operation, /*disturbed=*/true);
  }

  Observation inspect(const std::string& tag) override {
    const int64_t step = job_.step;
    Observation observed = load({.name = tag}, /*disturbed=*/false);
    job_.step = step;
    return observed;
  }

 private:
  Observation load(const Operation& operation, bool disturbed) {
    const int64_t step_before = job_.step;
    job_ = scenario_.job;
    job_.topology.ranks = operation.dp;
    job_.config.zero.hpz = operation.hpz;
    try {
      CheckpointMetadata metadata = read_checkpoint_metadata(pool_->storage(), operation.name);
      job_.step = std::stoll(metadata["step"]);
      job_.cursor = std::stoull(metadata["cursor"]);
      job_.model = models::with_structure(
          job_.model, formats::parse_json(metadata["structure"], {operation.name}));
    } catch (const CheckpointError&) {
      // The ranks are about to refuse it, and to say why.
      job_.step = step_before;
    }
    pool_->launch(job_, operation.location);
    return with_position(carry_out({.kind = Command::Kind::load,
                                    .tag = operation.name,
                                    .step_left = step_before,
                                    .disturbed = disturbed}));
  }

  Observation carry_out(const Command& command, const CommandData& data = {},
                        UseListener* listener = nullptr) {
    return pool_->carry_out(command, job_, data, listener);
  }

  Observation with_position(Observation observed) const {
    observed.state.progress = observed.ranks[0].progress;
    observed.state.cursor = job_.cursor;
    observed.state.structure = models::structure_of(job_.model);
    return observed;
  }

  const Scenario& scenario_;
  Job job_;
  Exporter exporter_;
  std::unique_ptr<RankPool> pool_;
};

}  // namespace

std::unique_ptr<Target> make_engine_target(const Scenario& scenario,
                                           std::unique_ptr<RankPool> pool) {
  return std::make_unique<EngineTarget>(scenario, std::move(pool));
}

std::unique_ptr<Target> make_engine_target(const Scenario& scenario, EngineTargetOptions options) {
  return make_engine_target(scenario, make_simulated_ranks(scenario, std::move(options)));
}

}  // namespace shardsim::harness
