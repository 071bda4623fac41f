#include "harness/targets/engine/rank.h"

#include <c10/util/ScopeExit.h>

#include <optional>

#include "engine/platform/staged_communicator.h"
#include "harness/observations/recorder.h"
#include "harness/targets/engine/on_device.h"
#include "harness/targets/engine/tracer.h"
#include "scenarios/models/surgery.h"
#include "sim/faults/faulty_platform.h"

namespace shardsim::harness {

struct Rank::State {
  // From the pool's platform up to the engine's.
  Platform layers_over(const Platform& pool, sim::Trigger* trigger) {
    Communicator* communicator = &pool.communicator;
    if (options.device != nullptr && pool.device == nullptr) {
      communicator = &staged.emplace(*communicator, pool.memory, *options.device);
    }
    if (options.traces) communicator = &tracer.emplace(*communicator);
    observer = pool.observer;
    if (options.device != nullptr) observer = &downloader.emplace(*observer, *options.device);
    const Platform real{*communicator, device_memory ? *device_memory : pool.memory,
                        observer,      pool.storage,
                        pool.clock,    options.device};
    return options.wrap(trigger != nullptr ? faulty.emplace(real, *trigger).platform() : real);
  }

  void build(const Job& job, const Platform& platform, const models::Weights* weights) {
    models::compute_on_this_thread_only();
    model = job.sharded_init ? models::empty_model(job.device)
                             : models::build_model(job.model, weights, job.device);
    engine.emplace(model.module, job.config, platform);
    if (job.sharded_init) {
      models::grow_model(model, job.model, weights, [&] { engine->synchronise(); });
    }
  }

  at::Tensor loss_of(const Job& job, const models::Batch& batch) const {
    at::Tensor loss = models::loss_of(job.model, model, batch, job.recompute);
    options.tick();
    return loss;
  }

  void train(const Job& job, int rank, RankObservation& own) {
    for (int i = 0; i < job.config.accumulation_steps; ++i) {
      const models::Batch batch = job.batch(i, rank);
      own.losses.push_back(engine->forward_backward([&] { return loss_of(job, batch); }));
    }
    const StepResult result = engine->step();
    own.summary = {result.loss, result.gradient_norm, result.skipped, result.learning_rate,
                   result.loss_scale};
  }

  // One parameter at a time, so that no rank holds the whole model.
  void gather(std::span<const int> positions, int rank, const Exporter::Take& take) {
    for (const int position : positions) {
      const at::Tensor whole = engine->master_weights(model.parameters[position]).cpu();
      if (rank == 0) take(position, std::span(whole.const_data_ptr<float>(), whole.numel()));
    }
  }

  // Only rank 0's metadata is stored.
  void save(const std::string& tag, const Job& job, int rank) {
    CheckpointMetadata metadata;
    if (rank == 0) {
      metadata = {{"step", std::to_string(job.step)},
                  {"cursor", std::to_string(job.cursor)},
                  {"structure", models::structure_of(job.model)}};
    }
    engine->save(tag, metadata);
  }

  void carry_out(const Command& command, const Job& job, const CommandData& data,
                 const Platform& pool, sim::Trigger* trigger, RankObservation& own) {
    const int rank = pool.communicator.rank();
    switch (command.activity) {
      case Activity::step:
        return train(job, rank, own);
      case Activity::evaluation:
        return engine->evaluate([&] {
          own.losses.push_back(
              loss_of(job, job.evaluation_batch(command.number, rank)).item<double>());
        });
      case Activity::export_model:
        return gather(command.positions, rank, data.take);
      case Activity::end:
        engine.reset();
        model = {};
        return;
      case Activity::build:
        build(job, layers_over(pool, trigger), rank == 0 ? data.values : nullptr);
        break;
      case Activity::change:
        models::operate(*engine, model, *data.model_before, *data.plan, *data.values, rank);
        break;
      case Activity::save:
        save(command.tag, job, rank);
        break;
      default:  // A load or an inspection.
        build(job, layers_over(pool, command.activity == Activity::load ? trigger : nullptr),
              nullptr);
        engine->load(command.tag);
        break;
    }
    engine->visit_shards([&](const ShardView& shard) { observer->on_shard(shard); });
  }

  const EngineOptions& options;
  const sim::MemoryUsage& host_usage;
  std::optional<CountedMemory> device_memory;
  std::optional<StagedCommunicator> staged;
  std::optional<Tracer> tracer;
  std::optional<Downloader> downloader;
  Observer* observer = nullptr;
  std::optional<sim::FaultyPlatform> faulty;
  models::Model model;
  std::optional<Engine> engine;
};

Rank::Rank(const EngineOptions& options, const sim::MemoryUsage& host_usage)
    : state_(std::make_unique<State>(options, host_usage)) {
  if (options.device != nullptr) state_->device_memory.emplace(*options.device);
}

Rank::~Rank() = default;

void Rank::carry_out(const Command& command, const Job& job, const CommandData& data,
                     const Platform& platform, sim::Trigger* trigger, RankObservation& own) {
  const auto take_trace = c10::make_scope_exit([&] {
    if (state_->tracer) own.trace = state_->tracer->take();
  });
  noting_errors(own, [&] { state_->carry_out(command, job, data, platform, trigger, own); });
  own.finished = true;
  if (state_->engine) own.progress = state_->engine->progress();
}

const sim::MemoryUsage& Rank::usage() const {
  return state_->device_memory ? state_->device_memory->usage() : state_->host_usage;
}

}  // namespace shardsim::harness
