#include "scenarios/reference.h"

#include <ATen/ops/scalar_tensor.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <numeric>

#include "models/model.h"
#include "scenarios/ordered_loop.h"

namespace shardsim::scenarios {
namespace {

struct MicroBatchResult {
  double loss = 0;
  std::vector<at::Tensor> gradients;  // Of the trainable parameters; undefined where unused.
};

void accumulate(const at::Tensor& gradient, double weight, std::optional<ReferenceGradient>& sum) {
  const at::Tensor dense = gradient.contiguous();
  const std::span values(dense.const_data_ptr<float>(), dense.numel());
  if (!sum) sum = {std::vector<double>(values.size()), std::vector<float>(values.size())};
  for (size_t i = 0; i < values.size(); ++i) {
    const double term = weight * values[i];
    sum->mean[i] += term;
    sum->mean_magnitude[i] += static_cast<float>(std::abs(term));
  }
}

}  // namespace

double ReferencePass::mean_loss() const {
  double sum = 0;
  for (const std::vector<double>& of_rank : losses)
    sum += std::accumulate(of_rank.begin(), of_rank.end(), 0.0);
  return sum / static_cast<double>(losses.size() * losses[0].size());
}

ReferencePass Reference::train(const models::Weights& weights, int64_t step) const {
  const models::Model model = models::build_model(scenario.model, &weights);
  std::vector<size_t> positions;
  std::vector<at::Tensor> trainable;
  for (size_t i = 0; i < model.parameters.size(); ++i) {
    if (!model.parameters[i].requires_grad()) continue;
    positions.push_back(i);
    trainable.push_back(model.parameters[i]);
  }
  const int64_t micro_batches = scenario.config.accumulation_steps;
  const at::Tensor share = at::scalar_tensor(1.0 / static_cast<double>(micro_batches), at::kFloat);

  ReferencePass pass;
  pass.losses.resize(scenario.dp());
  pass.gradients.resize(model.parameters.size());
  const auto compute = [&](int64_t i) {
    models::compute_on_this_thread_only();
    const at::Tensor loss =
        model.loss(scenario.batch(step, i % micro_batches, static_cast<int>(i / micro_batches)));
    MicroBatchResult result{.loss = loss.item<double>()};
    if (loss.requires_grad()) {
      result.gradients = torch::autograd::grad({loss}, trainable, {share}, /*retain_graph=*/false,
                                               /*create_graph=*/false, /*allow_unused=*/true);
    }
    return result;
  };
  ordered_loop(
      scenario.dp() * micro_batches, jobs, compute, [&](int64_t i, const MicroBatchResult& result) {
        pass.losses[i / micro_batches].push_back(result.loss);
        for (size_t j = 0; j < result.gradients.size(); ++j) {
          if (!result.gradients[j].defined()) continue;
          accumulate(result.gradients[j], 1.0 / scenario.dp(), pass.gradients[positions[j]]);
        }
        tick();
      });
  return pass;
}

ReferencePass Reference::evaluate(const models::Weights& weights, int64_t step,
                                  int64_t pass) const {
  const models::Model model = models::build_model(scenario.model, &weights);
  const auto compute = [&](int64_t rank) {
    models::compute_on_this_thread_only();
    const c10::NoGradGuard without_gradients;
    return model.loss(scenario.batch(step, pass, static_cast<int>(rank))).item<double>();
  };
  ReferencePass result;
  ordered_loop(scenario.dp(), jobs, compute, [&](int64_t /*rank*/, double loss) {
    result.losses.push_back({loss});
    tick();
  });
  return result;
}

}  // namespace shardsim::scenarios
