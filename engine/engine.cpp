#include "engine/engine.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "engine/engine_impl.h"
#include "engine/schedules.h"
#include "support/text.h"

namespace shardsim {

using engine::Interception;
using engine::Parameter;

Engine::Impl::Impl(std::shared_ptr<torch::nn::Module> model, const EngineConfig& settings,
                   const Platform& platform)
    : config(settings),
      storage(platform.storage),
      context{platform.communicator,
              platform.memory,
              platform.device != nullptr ? platform.device->kernels() : kernels::cpu(),
              config,
              platform.observer,
              platform.device},
      link(std::move(model), context),
      coordinator(context, link),
      reducer(context),
      optimizer(context),
      progress{.loss_scale = engine::initial_loss_scale(config.precision.loss_scale)} {
  config.validate(context.ranks());
  Communicator& communicator = context.communicator;
  communicator.set_timeout(Seconds(config.timeout_seconds));
  if (config.zero.hpz > 1) communicator.split(context.layout_of(0).secondary_group(context.rank()));
  if (context.quantizes_gradients()) {
    const Topology topology = communicator.topology();
    communicator.split(topology.members_of(topology.node_of(context.rank())));
  }
}

void Engine::Impl::collectively(const std::function<void()>& work) {
  require_usable();
  try {
    work();
  } catch (const engine::UnshardableError&) {
    throw;
  } catch (...) {
    failed = true;
    context.communicator.abort();
    coordinator.conceal_pinned();
    throw;
  }
}

void Engine::Impl::require_usable() const {
  if (failed) throw std::logic_error("the engine cannot go on after an earlier error");
  if (Interception::handler() != nullptr) {
    throw std::logic_error("an engine cannot be called from a function given to an engine");
  }
}

void Engine::Impl::require_between_steps(std::string_view call) const {
  require_usable();
  if (micro_batches > 0) {
    throw std::logic_error(
        concat("Engine::", call, " cannot come inside a step; call Engine::step first"));
  }
}

std::vector<int> Engine::Impl::find(const std::vector<at::Tensor>& tensors) {
  require_usable();
  // Only for a tensor that may be new: callers gather one parameter after another, and a walk of
  // the tree for each would be quadratic.
  const auto is_unknown = [&](const at::Tensor& tensor) { return link.find(tensor) < 0; };
  if (micro_batches == 0 && std::ranges::any_of(tensors, is_unknown)) {
    // A module that was just replaced may be about to give its values to the new one.
    collectively([&] { coordinator.synchronise(engine::ModelLink::Removed::keep); });
  }
  std::vector<int> ids;
  ids.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) ids.push_back(link.find(tensor));
  return ids;
}

std::vector<int> Engine::Impl::find_parameters(std::string_view call,
                                               const std::vector<at::Tensor>& tensors) {
  std::vector<int> ids = find(tensors);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || !link.is_registered(ids[i], tensors[i])) {
      throw std::invalid_argument(
          concat("Engine::", call, " was given a tensor that is not a parameter of the model"));
    }
  }
  return ids;
}

void Engine::Impl::begin_pass(engine::Pass pass) {
  report_phase(Phase::forward);
  if (micro_batches == 0) coordinator.synchronise();
  coordinator.begin_pass(pass);
}

void Engine::Impl::report_phase(Phase phase) const {
  if (context.observer != nullptr) context.observer->on_phase(progress.steps, phase);
}

Engine::Engine(std::shared_ptr<torch::nn::Module> model, const EngineConfig& config,
               const Platform& platform)
    : impl_(std::make_unique<Impl>(std::move(model), config, platform)) {
  synchronise();
}

Engine::~Engine() = default;

double Engine::forward_backward(const std::function<at::Tensor()>& loss) {
  Impl& self = *impl_;
  if (self.micro_batches == self.config.accumulation_steps) {
    throw std::logic_error("the step has all its micro-batches; call Engine::step first");
  }
  double value = 0;
  self.collectively([&] {
    self.begin_pass(engine::Pass::training);
    const Interception interception(self.coordinator);
    const c10::AutoGradMode with_gradients(true);
    const at::Tensor computed = loss();
    if (!computed.defined() || computed.numel() != 1) {
      throw std::invalid_argument("the loss must be a tensor of one element");
    }
    value = computed.item<double>();
    self.coordinator.unpin();

    self.report_phase(Phase::backward);
    self.link.backward(computed, self.progress.loss_scale.value / self.config.accumulation_steps,
                       [&](Parameter& parameter, engine::Reducer::Gradient gradient) {
                         self.reducer.add(parameter, std::move(gradient));
                       });
    self.coordinator.end_pass();
    self.reducer.finish();
    self.loss_sum += value;
    ++self.micro_batches;
  });
  return value;
}

StepResult Engine::step() {
  Impl& self = *impl_;
  if (self.micro_batches != self.config.accumulation_steps) {
    throw std::logic_error(concat("a step takes ", self.config.accumulation_steps,
                                  " calls of Engine::forward_backward, found ",
                                  self.micro_batches));
  }
  StepResult result;
  self.collectively([&] {
    self.report_phase(Phase::optimizer);
    Progress& progress = self.progress;
    const engine::Parameters parameters = self.link.parameters();
    const auto [loss, scaled_norm] =
        self.optimizer.agree(parameters, self.loss_sum / self.micro_batches);
    result = {.loss = loss,
              .gradient_norm = scaled_norm / progress.loss_scale.value,
              .skipped = !std::isfinite(scaled_norm),
              .learning_rate = engine::learning_rate_at(self.config, progress.applied_steps),
              .loss_scale = progress.loss_scale.value};
    if (!result.skipped) {
      self.optimizer.update(parameters,
                            {result.gradient_norm, result.loss_scale, result.learning_rate});
      ++progress.applied_steps;
    }
    progress.loss_scale = engine::next_loss_scale(self.config.precision.loss_scale,
                                                  progress.loss_scale, result.skipped);
    ++progress.steps;
    if (self.context.observer != nullptr) {
      visit_shards([&](const ShardView& shard) { self.context.observer->on_shard(shard); });
    }

    for (int id = 0; id < std::ssize(parameters); ++id) {
      if (parameters[id]->used && !result.skipped) self.coordinator.invalidate(id);
      parameters[id]->used = false;
      parameters[id]->has_reduced_gradient = false;
    }
    self.loss_sum = 0;
    self.micro_batches = 0;
  });
  return result;
}

void Engine::evaluate(const std::function<void()>& forward) {
  impl_->collectively([&] {
    impl_->begin_pass(engine::Pass::evaluation);
    const Interception interception(impl_->coordinator);
    const c10::NoGradGuard without_gradients;
    forward();
    impl_->coordinator.end_pass();
  });
}

const Progress& Engine::progress() const {
  return impl_->progress;
}

void Engine::visit_shards(const std::function<void(const ShardView&)>& visit) const {
  for (const Parameter* parameter : impl_->link.parameters()) {
    visit(parameter->view(impl_->context.rank()));
  }
}

}  // namespace shardsim
