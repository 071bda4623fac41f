#include "scenarios/rank.h"

#include <c10/util/ScopeExit.h>

#include <optional>

#include "engine/platform/staged_communicator.h"
#include "models/surgery.h"
#include "scenarios/on_device.h"
#include "scenarios/tracer.h"
#include "sim/faults/faulty_platform.h"

namespace shardsim::scenarios {
namespace {

void noting_errors(RankObservation& own, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    own.error = error.what();
    throw;
  }
}

}  // namespace

struct Rank::State {
  // From the site's platform up to the engine's.
  Platform layers_over(const Platform& site, sim::Trigger* trigger) {
    Communicator* communicator = &site.communicator;
    if (options.device != nullptr && site.device == nullptr) {
      communicator = &staged.emplace(*communicator, site.memory, *options.device);
    }
    if (options.traces) communicator = &tracer.emplace(*communicator);
    observer = site.observer;
    if (options.device != nullptr) observer = &downloader.emplace(*observer, *options.device);
    const Platform real{*communicator, device_memory ? *device_memory : site.memory,
                        observer,      site.storage,
                        site.clock,    options.device};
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

  void carry_out(const Order& order, const Job& job, const Supplies& supplies, const Platform& site,
                 sim::Trigger* trigger, RankObservation& own) {
    const int rank = site.communicator.rank();
    switch (order.kind) {
      case Order::Kind::train:
        return train(job, rank, own);
      case Order::Kind::evaluate:
        return engine->evaluate([&] {
          own.losses.push_back(
              loss_of(job, job.evaluation_batch(order.number, rank)).item<double>());
        });
      case Order::Kind::gather:
        return gather(order.positions, rank, supplies.take);
      case Order::Kind::end:
        engine.reset();
        model = {};
        return;
      case Order::Kind::build:
        build(job, layers_over(site, trigger), rank == 0 ? supplies.values : nullptr);
        break;
      case Order::Kind::change:
        models::operate(*engine, model, *supplies.model_before, *supplies.plan, *supplies.values,
                        rank);
        break;
      case Order::Kind::save:
        save(order.tag, job, rank);
        break;
      case Order::Kind::load:
        build(job, layers_over(site, order.disturbed ? trigger : nullptr), nullptr);
        engine->load(order.tag);
        break;
    }
    engine->visit_shards([&](const ShardView& shard) { observer->on_shard(shard); });
  }

  const EngineTargetOptions& options;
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

Rank::Rank(const EngineTargetOptions& options, const sim::MemoryUsage& host_usage)
    : state_(std::make_unique<State>(options, host_usage)) {
  if (options.device != nullptr) state_->device_memory.emplace(*options.device);
}

Rank::~Rank() = default;

void Rank::carry_out(const Order& order, const Job& job, const Supplies& supplies,
                     const Platform& platform, sim::Trigger* trigger, RankObservation& own) {
  const auto take_trace = c10::make_scope_exit([&] {
    if (state_->tracer) own.trace = state_->tracer->take();
  });
  noting_errors(own, [&] { state_->carry_out(order, job, supplies, platform, trigger, own); });
  own.finished = true;
  if (state_->engine) own.progress = state_->engine->progress();
}

void Rank::meet_the_others(Communicator& communicator, RankObservation& own) {
  if (!own.finished) return;
  noting_errors(own, [&] {
    communicator.run({.kind = CollectiveKind::all_reduce, .group = communicator.world()});
  });
}

const sim::MemoryUsage& Rank::usage() const {
  return state_->device_memory ? state_->device_memory->usage() : state_->host_usage;
}

}  // namespace shardsim::scenarios
