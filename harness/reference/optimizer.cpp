#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "harness/reference/reference.h"
#include "scenarios/models/model.h"

namespace shardsim::harness {
namespace {

namespace optim = torch::optim;

at::Tensor borrow(std::span<double> values) {
  return torch::from_blob(values.data(), {std::ssize(values)}, at::kDouble);
}

template <typename Adam, typename Options, typename ParamState>
void step_adam(const OptimizerConfig& config, int64_t updates, const at::Tensor& weight,
               ExactState& state) {
  Adam adam({weight}, Options(config.learning_rate)
                          .betas({config.beta1, config.beta2})
                          .eps(config.epsilon)
                          .weight_decay(config.weight_decay));
  auto restored = std::make_unique<ParamState>();
  restored->step(updates)
      .exp_avg(borrow(state.first_moment))
      .exp_avg_sq(borrow(state.second_moment));
  adam.state().emplace(weight.unsafeGetTensorImpl(), std::move(restored));
  adam.step();
}

void step_sgd(const OptimizerConfig& config, int64_t updates, const at::Tensor& weight,
              ExactState& state) {
  optim::SGD sgd({weight}, optim::SGDOptions(config.learning_rate)
                               .momentum(config.momentum)
                               .dampening(config.dampening)
                               .nesterov(config.nesterov)
                               .weight_decay(config.weight_decay));
  auto& slot = sgd.state();
  const bool has_momentum = !state.first_moment.empty();
  if (has_momentum && updates > 0) {
    auto restored = std::make_unique<optim::SGDParamState>();
    restored->momentum_buffer(borrow(state.first_moment));
    slot.emplace(weight.unsafeGetTensorImpl(), std::move(restored));
  }
  sgd.step();
  if (has_momentum && updates == 0) {
    const auto& created =
        dynamic_cast<optim::SGDParamState&>(*slot.at(weight.unsafeGetTensorImpl()));
    borrow(state.first_moment).copy_(created.momentum_buffer());
  }
}

}  // namespace

void reference_update(const OptimizerConfig& config, int64_t updates, std::span<double> gradient,
                      ExactState& state) {
  models::compute_on_this_thread_only();
  const at::Tensor weight = borrow(state.weight).requires_grad_();
  weight.mutable_grad() = borrow(gradient);
  switch (config.kind) {
    case OptimizerKind::adamw:
      step_adam<optim::AdamW, optim::AdamWOptions, optim::AdamWParamState>(config, updates, weight,
                                                                           state);
      break;
    case OptimizerKind::adam:
      step_adam<optim::Adam, optim::AdamOptions, optim::AdamParamState>(config, updates, weight,
                                                                        state);
      break;
    case OptimizerKind::sgd:
      step_sgd(config, updates, weight, state);
      break;
  }
}

}  // namespace shardsim::harness
