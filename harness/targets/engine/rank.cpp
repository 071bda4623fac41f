#include "harness/targets/engine/rank.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include <optional>

#include "engine/platform/staged_communicator.h"
#include "engine/tensor_elements.h"
#include "harness/observations/digest.h"
#include "harness/observations/recorder.h"
#include "harness/targets/engine/on_device.h"
#include "harness/targets/engine/tracer.h"
#include "kernels/kernels.h"
#include "scenarios/models/buffers.h"
#include "scenarios/models/surgery.h"
#include "sim/faults/faulty_platform.h"

namespace shardsim::harness {

using scenarios::MidStepCall;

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
    const int rank = platform.communicator.rank();
    if (job.is_flat) models::flatten_parameters(model);
    if (!job.sharded_init) models::add_buffers(model, job.buffers, rank);
    engine.emplace(model.module, job.config, platform);
    if (job.sharded_init) {
      models::add_buffers(model, job.buffers, rank);
      models::grow_model(model, job.model, weights, [&] { engine->synchronise(); });
    }
  }

  at::Tensor loss_of(const Job& job, const models::Batch& batch) const {
    at::Tensor loss = models::loss_of(job.model, model, batch, job.recompute);
    options.tick();
    return loss;
  }

  // A read takes every other parameter, so that some of those that are cached stay so.
  void call_inside_step(MidStepCall call, const Job& job, int micro_batch, int rank,
                        RankObservation& own) {
    if (call == MidStepCall::evaluate) {
      const models::Batch batch = job.evaluation_batch(micro_batch, rank);
      return engine->evaluate([&] { models::loss_of(job.model, model, batch, job.recompute); });
    }
    for (int p = static_cast<int>((job.step + micro_batch) % 2); p < std::ssize(model.parameters);
         p += 2) {
      const bool is_master = call == MidStepCall::read_masters;
      const at::Tensor whole =
          is_master ? engine->master_weights(model.parameters[p]) : copy_of(model.parameters[p]);
      const at::Tensor values = whole.cpu().to(at::kFloat);
      own.reads.push_back(
          {p, is_master, checksum_of(std::span(values.const_data_ptr<float>(), values.numel()))});
    }
  }

  // Through its address, since the checks take an operator's use for that of a pass.
  at::Tensor copy_of(const at::Tensor& parameter) {
    const at::Tensor copy = at::empty(parameter.sizes(), parameter.options());
    const kernels::Kernels& kernels =
        options.device != nullptr ? options.device->kernels() : kernels::cpu();
    engine->with_gathered({parameter},
                          [&] { kernels.copy({{{elements_of(parameter), elements_of(copy)}}}); });
    return copy;
  }

  void train(const Job& job, int rank, RankObservation& own) {
    for (int i = 0; i < job.config.accumulation_steps; ++i) {
      const models::Batch batch = job.batch(i, rank);
      own.losses.push_back(engine->forward_backward([&] { return loss_of(job, batch); }));
      for (const MidStepCall call : job.after_micro_batch)
        call_inside_step(call, job, i, rank, own);
    }
    models::write_buffers(model, updated_buffers(job.buffers, read_buffers(model), rank, job.step));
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
  own.buffers = read_buffers(state_->model);
}

const sim::MemoryUsage& Rank::usage() const {
  return state_->device_memory ? state_->device_memory->usage() : state_->host_usage;
}

}  // namespace shardsim::harness
