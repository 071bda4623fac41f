#include "engine/engine.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "engine/coordinator.h"
#include "engine/optimizer.h"
#include "engine/reducer.h"
#include "support/text.h"

namespace shardsim {

using engine::Interception;
using engine::Parameter;

class Engine::Impl {
 public:
  Impl(std::shared_ptr<torch::nn::Module> model, const EngineConfig& config,
       const Platform& platform)
      : config_(config),
        observer_(platform.observer),
        context_{platform.communicator, platform.memory, kernels::cpu()},
        link_(std::move(model), context_, config.zero.hpz),
        coordinator_(context_, config.zero, link_, observer_),
        reducer_(context_, config.zero.reduce_bucket_numel),
        optimizer_(context_, config) {
    config.validate(platform.communicator.world().size);
    collectively([&] {
      link_.broadcast_buffers();
      synchronise();
      report_shards();
    });
  }

  double forward_backward(const std::function<at::Tensor()>& compute_loss) {
    if (micro_batches_ == config_.accumulation_steps) {
      throw std::logic_error("the step has all its micro-batches; call Engine::step first");
    }
    double value = 0;
    collectively([&] {
      begin_pass(engine::Pass::training);
      const Interception interception(coordinator_);
      const c10::AutoGradMode with_gradients(true);
      const at::Tensor loss = compute_loss();
      if (!loss.defined() || loss.numel() != 1) {
        throw std::invalid_argument("the loss must be a tensor of one element");
      }
      value = loss.item<double>();
      coordinator_.unpin();

      report_phase(Phase::backward);
      link_.backward(loss, 1.0 / config_.accumulation_steps,
                     [&](Parameter& parameter, engine::Reducer::Gradient gradient) {
                       reducer_.add(parameter, std::move(gradient));
                     });
      coordinator_.end_pass();
      reducer_.finish();
      loss_sum_ += value;
      ++micro_batches_;
    });
    return value;
  }

  StepResult step() {
    if (micro_batches_ != config_.accumulation_steps) {
      throw std::logic_error(concat("a step takes ", config_.accumulation_steps,
                                    " calls of Engine::forward_backward, found ", micro_batches_));
    }
    StepResult result;
    collectively([&] {
      report_phase(Phase::optimizer);
      const engine::Parameters parameters = link_.parameters();
      const auto [loss, norm] = optimizer_.agree(parameters, loss_sum_ / micro_batches_);
      result = {.loss = loss, .gradient_norm = norm, .skipped = !std::isfinite(norm)};
      if (!result.skipped) optimizer_.update(parameters, norm);
      report_shards();

      for (int id = 0; id < std::ssize(parameters); ++id) {
        if (parameters[id]->used && !result.skipped) coordinator_.invalidate(id);
        parameters[id]->used = false;
        parameters[id]->has_reduced_gradient = false;
      }
      loss_sum_ = 0;
      micro_batches_ = 0;
      ++step_;
    });
    return result;
  }

  void evaluate(const std::function<void()>& forward) {
    collectively([&] {
      begin_pass(engine::Pass::evaluation);
      const Interception interception(coordinator_);
      const c10::NoGradGuard without_gradients;
      forward();
      coordinator_.end_pass();
    });
  }

  void with_gathered(const std::vector<at::Tensor>& tensors, const std::function<void()>& read) {
    collectively([&] {
      // Only for a tensor that may be new: callers gather one parameter after another, and a walk
      // of the tree for each would be quadratic.
      const auto is_unknown = [&](const at::Tensor& tensor) { return link_.find(tensor) < 0; };
      if (micro_batches_ == 0 && std::ranges::any_of(tensors, is_unknown)) synchronise();
      std::vector<int> ids;
      for (const at::Tensor& tensor : tensors) {
        // Any other tensor is whole already.
        if (const int id = link_.find(tensor); id >= 0) ids.push_back(id);
      }
      coordinator_.open_scope(std::move(ids));
      const Interception interception(coordinator_);
      const c10::NoGradGuard without_gradients;
      read();
      coordinator_.close_scope();
    });
  }

 private:
  template <typename Work>
  void collectively(const Work& work) {
    if (failed_) throw std::logic_error("the engine cannot go on after an earlier error");
    if (Interception::handler() != nullptr) {
      throw std::logic_error("an engine cannot be called from a function given to an engine");
    }
    try {
      work();
    } catch (...) {
      failed_ = true;
      context_.communicator.abort();
      coordinator_.conceal_pinned();
      throw;
    }
  }

  void synchronise() {
    coordinator_.synchronise();
    for (Parameter* parameter : link_.parameters()) {
      if (parameter->trainable) optimizer_.enrol(*parameter);
    }
  }

  void begin_pass(engine::Pass pass) {
    report_phase(Phase::forward);
    if (micro_batches_ == 0) synchronise();
    coordinator_.begin_pass(pass);
  }

  void report_phase(Phase phase) const {
    if (observer_ != nullptr) observer_->on_phase(step_, phase);
  }

  void report_shards() const {
    if (observer_ == nullptr) return;
    for (const Parameter* parameter : link_.parameters()) {
      observer_->on_shard(parameter->view(context_.communicator.rank()));
    }
  }

  EngineConfig config_;
  Observer* observer_;
  engine::Context context_;
  engine::ModelLink link_;
  engine::Coordinator coordinator_;
  engine::Reducer reducer_;
  engine::Optimizer optimizer_;

  int64_t step_ = 0;
  int micro_batches_ = 0;
  double loss_sum_ = 0;
  bool failed_ = false;
};

Engine::Engine(std::shared_ptr<torch::nn::Module> model, const EngineConfig& config,
               const Platform& platform)
    : impl_(std::make_unique<Impl>(std::move(model), config, platform)) {}

Engine::~Engine() = default;

double Engine::forward_backward(const std::function<at::Tensor()>& loss) {
  return impl_->forward_backward(loss);
}

StepResult Engine::step() {
  return impl_->step();
}

void Engine::evaluate(const std::function<void()>& forward) {
  impl_->evaluate(forward);
}

void Engine::with_gathered(const std::vector<at::Tensor>& parameters,
                           const std::function<void()>& read) {
  impl_->with_gathered(parameters, read);
}

}  // namespace shardsim
