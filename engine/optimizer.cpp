#include "engine/optimizer.h"

#include <algorithm>
#include <cmath>

namespace shardsim::engine {
namespace {

float rounded(double value) {
  return static_cast<float>(value);
}

// Padding is left out of the update, so that it stays zero whatever the settings.
template <typename Item>
Item item_for(const Parameter& parameter, int rank) {
  const Shards& shards = parameter.shards;
  return {.weight = shards.exact_weight().floats().first(parameter.layout.primary(rank).numel),
          .gradient = parameter.gradient.elements(),
          .rounded_weight = shards.master.empty() ? Elements() : shards.weight.elements()};
}

}  // namespace

Optimizer::Totals Optimizer::agree(Parameters parameters, double local_loss) const {
  // One message: the sum of squares, the loss, and for each parameter whether it was used.
  std::vector<double> totals{0, local_loss};
  totals.resize(2 + parameters.size());
  const std::span<double> used = std::span(totals).subspan(2);
  std::vector<ConstElements> gradients;
  for (size_t i = 0; i < parameters.size(); ++i) {
    used[i] = parameters[i]->used ? 1 : 0;
    if (parameters[i]->has_reduced_gradient) {
      gradients.emplace_back(parameters[i]->gradient.elements());
    }
  }
  const Buffer<double> message(context_.memory, std::ssize(totals), MemoryKind::communication);
  transfer(context_.device, std::as_bytes(std::span(totals)), message.data());
  context_.kernels.sum_of_squares(gradients, message.data());

  const RankGroup world = context_.communicator.world();
  context_.communicator.run({.kind = CollectiveKind::all_reduce,
                             .group = world,
                             .dtype = DType::f64,
                             .count = message.numel(),
                             .input = message.data(),
                             .output = message.data(),
                             .purpose = "the step's totals"});
  transfer(context_.device, std::as_bytes(message.span()), totals.data());
  for (size_t i = 0; i < parameters.size(); ++i) parameters[i]->used = used[i] > 0;
  return {.mean_loss = totals[1] / world.size, .gradient_norm = std::sqrt(totals[0])};
}

void Optimizer::update(Parameters parameters, const Step& step) const {
  std::vector<Parameter*> used;
  for (Parameter* parameter : parameters) {
    if (!parameter->used) continue;
    if (parameter->shards.updates++ == 0) create_state(*parameter);
    used.push_back(parameter);
  }
  const double max_norm = context_.config.max_gradient_norm;
  const double clipping = max_norm > 0 ? std::min(1.0, max_norm / (step.gradient_norm + 1e-6)) : 1;
  const float gradient_scale = rounded(clipping / step.loss_scale);
  if (config_.kind == OptimizerKind::sgd) {
    sgd(used, gradient_scale, step.learning_rate);
  } else {
    adam(used, gradient_scale, step.learning_rate);
  }
}

// Not before it is needed, so a model that is frozen after it was sharded never pays for it.
void Optimizer::create_state(Parameter& parameter) const {
  Shards& shards = parameter.shards;
  const auto state = [&](ConstElements from) {
    return context_.padded_copy(from, shards.weight.numel(), DType::f32, MemoryKind::optimizer);
  };
  if (parameter.dtype != DType::f32) shards.master = state(shards.weight.elements());
  if (config_.moments() > 0) shards.first_moment = state({});
  if (config_.moments() > 1) shards.second_moment = state({});
}

void Optimizer::adam(Parameters parameters, float gradient_scale, double learning_rate) const {
  std::vector<kernels::AdamItem> items;
  for (const Parameter* parameter : parameters) {
    const Shards& shards = parameter->shards;
    const auto correction = [&](double beta) { return 1 - std::pow(beta, shards.updates); };
    auto& item = items.emplace_back(item_for<kernels::AdamItem>(*parameter, context_.rank()));
    item.first_moment = shards.first_moment.floats().data();
    item.second_moment = shards.second_moment.floats().data();
    item.step_size = rounded(learning_rate / correction(config_.beta1));
    item.sqrt_correction2 = rounded(std::sqrt(correction(config_.beta2)));
  }
  const bool decoupled = config_.kind == OptimizerKind::adamw;
  context_.kernels.adam(
      items, {.gradient_scale = gradient_scale,
              .l2_decay = decoupled ? 0 : rounded(config_.weight_decay),
              .weight_scale = decoupled ? rounded(1 - learning_rate * config_.weight_decay) : 1,
              .beta1 = rounded(config_.beta1),
              .one_minus_beta1 = rounded(1 - config_.beta1),
              .beta2 = rounded(config_.beta2),
              .one_minus_beta2 = rounded(1 - config_.beta2),
              .epsilon = rounded(config_.epsilon)});
}

void Optimizer::sgd(Parameters parameters, float gradient_scale, double learning_rate) const {
  std::vector<kernels::SgdItem> items;
  for (const Parameter* parameter : parameters) {
    auto& item = items.emplace_back(item_for<kernels::SgdItem>(*parameter, context_.rank()));
    item.momentum_buffer = parameter->shards.first_moment.floats().data();
    // As in PyTorch, the first gradient enters the buffer undamped.
    item.intake = parameter->shards.updates == 1 ? 1 : rounded(1 - config_.dampening);
  }
  context_.kernels.sgd(items, {.gradient_scale = gradient_scale,
                               .l2_decay = rounded(config_.weight_decay),
                               .learning_rate = rounded(learning_rate),
                               .momentum = rounded(config_.momentum),
                               .nesterov = config_.nesterov});
}

}  // namespace shardsim::engine
