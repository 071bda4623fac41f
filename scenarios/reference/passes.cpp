#include <ATen/ops/scalar_tensor.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <numeric>

#include "models/model.h"
#include "scenarios/ordered_loop.h"
#include "scenarios/reference/reference.h"

namespace shardsim::scenarios {
namespace {

struct MicroBatchResult {
  double loss = 0;
  std::vector<at::Tensor> gradients;  // Of the trainable parameters; undefined where unused.
};

// Takes the results by micro-batch, and within one by rank.
class GradientSums {
 public:
  GradientSums(const Job& job, std::vector<size_t> positions)
      : job_(job), positions_(std::move(positions)), sums_(positions_.size()) {}

  void add(int64_t micro_batch, int rank, const std::vector<at::Tensor>& gradients) {
    const bool ends_micro_batch = rank + 1 == job_.dp();
    const bool ends_node =
        ends_micro_batch || job_.topology.node_of(rank + 1) != job_.topology.node_of(rank);
    for (size_t j = 0; j < sums_.size(); ++j) {
      std::optional<GradientSum>& sum = sums_[j];
      if (j < gradients.size() && gradients[j].defined()) {
        if (!sum) sum.emplace(job_, job_.parameters()[positions_[j]]);
        const at::Tensor dense = gradients[j].to(at::kCPU, at::kFloat).contiguous();
        sum->add(std::span(dense.const_data_ptr<float>(), dense.numel()));
      }
      if (sum && ends_node) sum->end_node();
      if (sum && ends_micro_batch) {
        sum->end_micro_batch(micro_batch + 1 == job_.config.accumulation_steps);
      }
    }
  }

  std::vector<std::optional<ReferenceGradient>> finish() && {
    std::vector<std::optional<ReferenceGradient>> gradients(job_.parameters().size());
    for (size_t j = 0; j < sums_.size(); ++j) {
      if (sums_[j]) gradients[positions_[j]] = std::move(*sums_[j]).finish();
    }
    return gradients;
  }

 private:
  const Job& job_;
  std::vector<size_t> positions_;  // Of the trainable parameters.
  std::vector<std::optional<GradientSum>> sums_;
};

}  // namespace

double ReferencePass::mean_loss() const {
  double sum = 0;
  for (const std::vector<double>& of_rank : losses) {
    sum += std::accumulate(of_rank.begin(), of_rank.end(), 0.0);
  }
  return sum / static_cast<double>(losses.size() * losses[0].size());
}

ReferencePass Reference::train(const models::Weights& weights, double loss_scale) const {
  const models::Model model = models::build_model(job.model, &weights, job.device);
  std::vector<size_t> positions;
  std::vector<at::Tensor> trainable;
  for (size_t i = 0; i < model.parameters.size(); ++i) {
    if (!model.parameters[i].requires_grad()) continue;
    positions.push_back(i);
    trainable.push_back(model.parameters[i]);
  }
  const int64_t micro_batches = job.config.accumulation_steps;
  const at::Tensor share = at::scalar_tensor(loss_scale / static_cast<double>(micro_batches),
                                             at::device(model.device).dtype(at::kFloat));

  ReferencePass pass;
  pass.losses.resize(job.dp());
  GradientSums sums(job, std::move(positions));
  const auto compute = [&](int64_t i) {
    models::compute_on_this_thread_only();
    const at::Tensor loss =
        models::loss_of(job.model, model, job.batch(i / job.dp(), static_cast<int>(i % job.dp())));
    MicroBatchResult result{.loss = loss.item<double>()};
    if (loss.requires_grad()) {
      result.gradients = torch::autograd::grad({loss}, trainable, {share}, /*retain_graph=*/false,
                                               /*create_graph=*/false, /*allow_unused=*/true);
    }
    return result;
  };
  ordered_loop(job.dp() * micro_batches, jobs, compute,
               [&](int64_t i, const MicroBatchResult& result) {
                 pass.losses[i % job.dp()].push_back(result.loss);
                 sums.add(i / job.dp(), static_cast<int>(i % job.dp()), result.gradients);
                 tick();
               });
  pass.gradients = std::move(sums).finish();
  return pass;
}

ReferencePass Reference::evaluate(const models::Weights& weights, int64_t pass) const {
  const models::Model model = models::build_model(job.model, &weights, job.device);
  const auto compute = [&](int64_t rank) {
    models::compute_on_this_thread_only();
    const c10::NoGradGuard without_gradients;
    return models::loss_of(job.model, model, job.evaluation_batch(pass, static_cast<int>(rank)))
        .item<double>();
  };
  ReferencePass result;
  ordered_loop(job.dp(), jobs, compute, [&](int64_t /*rank*/, double loss) {
    result.losses.push_back({loss});
    tick();
  });
  return result;
}

}  // namespace shardsim::scenarios
