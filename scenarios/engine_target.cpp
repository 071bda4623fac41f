#include <malloc.h>

#include <deque>
#include <optional>
#include <system_error>

#include "formats/document.h"
#include "models/surgery.h"
#include "scenarios/exporter.h"
#include "scenarios/recorder.h"
#include "scenarios/scenario.h"
#include "scenarios/target.h"
#include "sim/faults/faulty_platform.h"
#include "sim/faults/injector.h"

namespace shardsim::scenarios {
namespace {

constexpr int64_t large_rank_bytes = int64_t{16} << 20;

class EngineTarget final : public Target {
 public:
  EngineTarget(const Scenario& scenario, EngineTargetOptions options)
      : scenario_(scenario),
        options_(std::move(options)),
        job_(scenario.job),
        exporter_(job_.model),
        injector_(scenario.faults.list, options_.survey) {
    launch(scenario.dp_location);
  }

  Observation start(const models::Weights& weights) override {
    return observe_state([&](Rank& rank, const Platform& platform) {
      build(rank, platform, rank.index == 0 ? &weights : nullptr);
    });
  }

  Observation train(UseListener& listener) override {
    Observation observed = observe(&listener, [&](Rank& rank, const Platform& /*platform*/) {
      RankObservation& own = rank.recorder.observation();
      for (int i = 0; i < job_.config.accumulation_steps; ++i) {
        const models::Batch batch = job_.batch(i, rank.index);
        own.losses.push_back(rank.engine->forward_backward([&] { return loss_of(rank, batch); }));
      }
      const StepResult result = rank.engine->step();
      own.summary = {result.loss, result.gradient_norm, result.skipped, result.learning_rate,
                     result.loss_scale};
    });
    if (observed.incidents.empty()) job_.advance(1);
    return with_position(std::move(observed));
  }

  Observation evaluate(int64_t pass, UseListener& listener) override {
    return observe(&listener, [&](Rank& rank, const Platform& /*platform*/) {
      rank.engine->evaluate([&] {
        const at::Tensor loss = loss_of(rank, job_.evaluation_batch(pass, rank.index));
        rank.recorder.observation().losses.push_back(loss.item<double>());
      });
    });
  }

  Observation change(const models::Plan& plan, const models::Weights& values) override {
    const models::ModelSpec before = std::exchange(job_.model, plan.after);
    return observe_state([&](Rank& rank, const Platform& /*platform*/) {
      models::operate(*rank.engine, rank.model, before, plan, values, rank.index);
    });
  }

  // One parameter at a time, so that no rank holds the whole model.
  Observation export_to(const std::filesystem::path& folder) override {
    Observation observation;
    exporter_.write(job_, folder, [&](std::span<const int> positions, const Exporter::Take& take) {
      observation = observe(nullptr, [&](Rank& rank, const Platform& /*platform*/) {
        for (const int position : positions) {
          const at::Tensor whole = rank.engine->master_weights(rank.model.parameters[position]);
          if (rank.index == 0) {
            take(position, std::span(whole.const_data_ptr<float>(), whole.numel()));
          }
        }
      });
      return observation.incidents.empty();
    });
    return observation;
  }

  Observation save(const std::string& tag) override {
    const CheckpointMetadata metadata{{"step", std::to_string(job_.step)},
                                      {"cursor", std::to_string(job_.cursor)},
                                      {"structure", models::structure_of(job_.model)}};
    return observe_state(
        [&](Rank& rank, const Platform& /*platform*/) { rank.engine->save(tag, metadata); });
  }

  Observation stop() override {
    return observe(nullptr, [](Rank& rank, const Platform& /*platform*/) {
      rank.engine.reset();
      rank.model = {};
    });
  }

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
  struct Rank {
    Rank(int index, sim::Cluster& cluster, Recording& recording)
        : index(index), recorder(index, cluster, recording) {}

    int index;
    Recorder recorder;
    std::optional<sim::FaultyPlatform> faulty;
    models::Model model;
    std::optional<Engine> engine;
  };
  using Task = std::function<void(Rank&, const Platform&)>;

  Observation load(const Operation& operation, bool disturbed) {
    const int64_t step_before = job_.step;
    job_ = scenario_.job;
    job_.topology.ranks = operation.dp;
    job_.config.zero.hpz = operation.hpz;
    launch(operation.location);
    try {
      CheckpointMetadata metadata = read_checkpoint_metadata(disk_, operation.name);
      job_.step = std::stoll(metadata["step"]);
      job_.cursor = std::stoull(metadata["cursor"]);
      job_.model = models::with_structure(
          job_.model, formats::parse_json(metadata["structure"], {operation.name}));
    } catch (const CheckpointError&) {
      // The ranks are about to refuse it, and to say why.
      job_.step = step_before;
    }
    step_left_ = step_before;
    return observe_state([&](Rank& rank, const Platform& platform) {
      build(rank, platform, nullptr, disturbed);
      rank.engine->load(operation.name);
    });
  }

  void launch(const formats::Location& dp_location) {
    ranks_.clear();
    try {
      cluster_.emplace(sim::ClusterOptions{job_.topology, options_.jobs,
                                           job_.seed + (options_.other_poison ? 1 : 0), &disk_});
    } catch (const std::system_error& error) {
      throw formats::InputError(dp_location, error.what());
    }
    for (int rank = 0; rank < job_.dp(); ++rank) ranks_.emplace_back(rank, *cluster_, recording_);
  }

  void build(Rank& rank, Platform platform, const models::Weights* weights, bool disturbed = true) {
    models::compute_on_this_thread_only();
    platform.observer = &rank.recorder;
    sim::Trigger* trigger = disturbed ? injector_.trigger_of(rank.index) : nullptr;
    const Platform given =
        trigger != nullptr ? rank.faulty.emplace(platform, *trigger).platform() : platform;
    rank.model =
        job_.sharded_init ? models::empty_model() : models::build_model(job_.model, weights);
    rank.engine.emplace(rank.model.module, job_.config, options_.wrap(given));
    if (job_.sharded_init) {
      models::grow_model(rank.model, job_.model, weights, [&] { rank.engine->synchronise(); });
    }
  }

  at::Tensor loss_of(const Rank& rank, const models::Batch& batch) const {
    at::Tensor loss = models::loss_of(job_.model, rank.model, batch, job_.recompute);
    options_.tick();
    return loss;
  }

  sim::Outcome on_ranks(const Task& task) {
    return cluster_->run([&](const Platform& platform) {
      Rank& rank = ranks_[platform.communicator.rank()];
      try {
        task(rank, platform);
      } catch (const std::exception& error) {
        rank.recorder.observation().error = error.what();
        throw;
      }
    });
  }

  // A rank that got through an operation hears of a stop at its next collective.
  static void meet_the_others(Rank& rank, const Platform& platform) {
    if (!rank.recorder.observation().finished) return;
    platform.communicator.run(
        {.kind = CollectiveKind::all_reduce, .group = platform.communicator.world()});
  }

  Observation observe(UseListener* listener, const Task& task) {
    recording_.begin(job_, listener);
    injector_.begin(job_.dp(), job_.step,
                    std::exchange(step_left_, std::nullopt).value_or(job_.step));
    sim::Outcome outcome = on_ranks([&](Rank& rank, const Platform& platform) {
      task(rank, platform);
      rank.recorder.observation().finished = true;
      if (rank.engine) rank.recorder.observation().progress = rank.engine->progress();
    });
    Observation& observation = recording_.observation;
    observation.incidents = std::move(outcome.incidents);
    observation.traffic = outcome.traffic;
    observation.collectives = outcome.collectives;
    observation.strikes = injector_.end(disk_, Random(job_.seed));
    if (!observation.incidents.empty()) on_ranks(meet_the_others);
    for (int rank = 0; rank < job_.dp(); ++rank) {
      observation.ranks[rank].memory = cluster_->memory_usage(rank);
    }
    // glibc keeps what a thread frees for that thread, and the checks need it on another.
    if (observation.ranks[0].memory.peak_bytes > large_rank_bytes) malloc_trim(0);
    return std::move(observation);
  }

  Observation observe_state(const Task& task) {
    return with_position(observe(nullptr, [&](Rank& rank, const Platform& platform) {
      task(rank, platform);
      rank.engine->visit_shards([&](const ShardView& shard) { rank.recorder.on_shard(shard); });
    }));
  }

  Observation with_position(Observation observed) const {
    observed.state.progress = observed.ranks[0].progress;
    observed.state.cursor = job_.cursor;
    observed.state.structure = models::structure_of(job_.model);
    return observed;
  }

  const Scenario& scenario_;
  EngineTargetOptions options_;
  Job job_;
  Exporter exporter_;
  sim::Injector injector_;
  std::optional<int64_t> step_left_;  // By the restart that is about to run.
  sim::Disk disk_;
  std::optional<sim::Cluster> cluster_;
  Recording recording_;
  std::deque<Rank> ranks_;
};

}  // namespace

std::unique_ptr<Target> make_engine_target(const Scenario& scenario, EngineTargetOptions options) {
  return std::make_unique<EngineTarget>(scenario, std::move(options));
}

}  // namespace shardsim::scenarios
