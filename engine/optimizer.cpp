#include "engine/optimizer.h"

#include <algorithm>
#include <cmath>

namespace shardsim::engine {
namespace {

float rounded(double value) {
  return static_cast<float>(value);
}

// Padding is left out of the update, so that it stays zero whatever the settings.
std::span<float> real_weights(const Parameter& parameter, const Context& context) {
  return parameter.shard.span().first(parameter.layout.primary(context.communicator.rank()).numel);
}

}  // namespace

void Optimizer::enrol(Parameter& parameter) const {
  if (!parameter.gradient.empty()) return;
  const int64_t numel = parameter.layout.shard_numel();
  const auto moment = [&](int index) {
    Buffer<float> zeros(context_.memory, index < config_.moments() ? numel : 0,
                        MemoryKind::optimizer);
    context_.kernels.copy({{{{}, zeros.span()}}});
    return zeros;
  };
  parameter.gradient = {context_.memory, numel, MemoryKind::gradient};
  parameter.first_moment = moment(0);
  parameter.second_moment = moment(1);
}

Optimizer::Totals Optimizer::agree(Parameters parameters, double local_loss) const {
  // One message: the sum of squares, the loss, and for each parameter whether it was used.
  const Buffer<double> message(context_.memory, 2 + std::ssize(parameters),
                               MemoryKind::communication);
  const std::span<double> used = message.span().subspan(2);
  std::vector<std::span<const float>> gradients;
  for (size_t i = 0; i < parameters.size(); ++i) {
    used[i] = parameters[i]->used ? 1 : 0;
    if (parameters[i]->has_reduced_gradient) gradients.emplace_back(parameters[i]->gradient.span());
  }
  context_.kernels.sum_of_squares(gradients, message.data());
  message.span()[1] = local_loss;

  const RankGroup world = context_.communicator.world();
  context_.communicator.run({.kind = CollectiveKind::all_reduce,
                             .group = world,
                             .dtype = DType::f64,
                             .count = message.numel(),
                             .input = message.data(),
                             .output = message.data(),
                             .purpose = "the step's totals"});
  for (size_t i = 0; i < parameters.size(); ++i) parameters[i]->used = used[i] > 0;
  return {.mean_loss = message.span()[1] / world.size,
          .gradient_norm = std::sqrt(message.span()[0])};
}

void Optimizer::update(Parameters parameters, double gradient_norm) const {
  std::vector<Parameter*> used;
  for (Parameter* parameter : parameters) {
    if (!parameter->used) continue;
    ++parameter->updates;
    used.push_back(parameter);
  }
  const double scale = max_norm_ > 0 ? std::min(1.0, max_norm_ / (gradient_norm + 1e-6)) : 1;
  if (config_.kind == OptimizerKind::sgd) {
    sgd(used, rounded(scale));
  } else {
    adam(used, rounded(scale));
  }
}

void Optimizer::adam(Parameters parameters, float gradient_scale) const {
  std::vector<kernels::AdamItem> items;
  for (const Parameter* parameter : parameters) {
    const auto correction = [&](double beta) { return 1 - std::pow(beta, parameter->updates); };
    items.push_back({.weight = real_weights(*parameter, context_),
                     .gradient = parameter->gradient.data(),
                     .first_moment = parameter->first_moment.data(),
                     .second_moment = parameter->second_moment.data(),
                     .step_size = rounded(config_.learning_rate / correction(config_.beta1)),
                     .sqrt_correction2 = rounded(std::sqrt(correction(config_.beta2)))});
  }
  const bool decoupled = config_.kind == OptimizerKind::adamw;
  context_.kernels.adam(
      items,
      {.gradient_scale = gradient_scale,
       .l2_decay = decoupled ? 0 : rounded(config_.weight_decay),
       .weight_scale = decoupled ? rounded(1 - config_.learning_rate * config_.weight_decay) : 1,
       .beta1 = rounded(config_.beta1),
       .one_minus_beta1 = rounded(1 - config_.beta1),
       .beta2 = rounded(config_.beta2),
       .one_minus_beta2 = rounded(1 - config_.beta2),
       .epsilon = rounded(config_.epsilon)});
}

void Optimizer::sgd(Parameters parameters, float gradient_scale) const {
  std::vector<kernels::SgdItem> items;
  for (const Parameter* parameter : parameters) {
    // As in PyTorch, the first gradient enters the buffer undamped.
    items.push_back({.weight = real_weights(*parameter, context_),
                     .gradient = parameter->gradient.data(),
                     .momentum_buffer = parameter->first_moment.data(),
                     .intake = parameter->updates == 1 ? 1 : rounded(1 - config_.dampening)});
  }
  context_.kernels.sgd(items, {.gradient_scale = gradient_scale,
                               .l2_decay = rounded(config_.weight_decay),
                               .learning_rate = rounded(config_.learning_rate),
                               .momentum = rounded(config_.momentum),
                               .nesterov = config_.nesterov});
}

}  // namespace shardsim::engine
