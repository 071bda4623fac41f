#include <ATen/ops/scalar_tensor.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <numeric>

#include "harness/reference/reference.h"
#include "scenarios/models/model.h"
#include "scenarios/models/probe_passes.h"
#include "support/ordered_loop.h"

namespace shardsim::harness {
namespace {

// The model, and passes on it with the same weights. Threads may share it.
class Passes {
 public:
  Passes(const Job& job, const models::Weights& weights) : job_(job) {
    // A target with its own operators is best matched by LibTorch's.
    const bool is_stock = job.conventions.own_operators;
    const auto* probe = std::get_if<models::ProbeSpec>(&job.model);
    if (probe != nullptr && !is_stock && at::Device(job.device).is_cpu()) {
      probe_.emplace(*probe, weights);
      return;
    }
    model_ = models::build_model(job.model, &weights, job.device);
    model_.stock_operators = is_stock;
    for (size_t i = 0; i < model_.parameters.size(); ++i) {
      if (model_.parameters[i].requires_grad()) positions_.push_back(i);
    }
  }

  double evaluate(const models::Batch& batch) const {
    if (probe_) return probe_->compute(batch, std::nullopt).loss;
    models::compute_on_this_thread_only();
    const c10::NoGradGuard without_gradients;
    return models::loss_of(job_.model, model_, batch).item<double>();
  }

  MicroBatch train(double loss_scale, int rank, int64_t index) const {
    const auto share = static_cast<float>(loss_scale / job_.config.accumulation_steps);
    if (!probe_) return differentiate(job_.batch(index, rank), share);
    auto [loss, gradients] = probe_->compute(job_.batch(index, rank), share);
    return {loss, std::move(gradients)};
  }

 private:
  MicroBatch differentiate(const models::Batch& batch, float share) const {
    models::compute_on_this_thread_only();
    // Autograd writes to a leaf's node without a lock, so passes share only the values.
    models::Model model = model_;
    std::vector<at::Tensor> trainable;
    for (const size_t i : positions_) {
      model.parameters[i] = model.parameters[i].variable_data().set_requires_grad(true);
      trainable.push_back(model.parameters[i]);
    }
    const at::Tensor loss = models::loss_of(job_.model, model, batch);
    MicroBatch result{loss.item<double>(), Gradients(model_.parameters.size())};
    if (!loss.requires_grad()) return result;
    std::vector<at::Tensor> gradients = torch::autograd::grad(
        {loss}, trainable, {at::scalar_tensor(share, loss.options())}, /*retain_graph=*/false,
        /*create_graph=*/false, /*allow_unused=*/true);
    for (size_t j = 0; j < gradients.size(); ++j) {
      if (!gradients[j].defined()) continue;
      const at::Tensor dense =
          std::exchange(gradients[j], {}).to(at::kCPU, at::kFloat).contiguous();
      const auto* values = dense.const_data_ptr<float>();
      result.gradients[positions_[j]].emplace(values, values + dense.numel());
    }
    return result;
  }

  const Job& job_;
  std::optional<models::ProbePasses> probe_;  // In place of the model.
  models::Model model_;
  std::vector<size_t> positions_;  // Of the trainable parameters.
};

double mean_of(const Job& job, const std::vector<std::vector<double>>& losses) {
  double sum = 0;
  for (const int rank : job.real_ranks())
    sum += job.copies_of(rank) * std::accumulate(losses[rank].begin(), losses[rank].end(), 0.0);
  return sum / static_cast<double>(losses.size() * losses[0].size());
}

// Takes the results by micro-batch, and within one by rank.
class GradientSums {
 public:
  explicit GradientSums(const Job& job)
      : job_(job), last_rank_(job.real_ranks().back()), sums_(job.parameters().size()) {
    pass_.losses.resize(job.dp());
  }

  void add(int rank, int64_t micro_batch, double loss, const Gradients& gradients) {
    pass_.losses[rank].push_back(loss);
    const bool ends_micro_batch = rank == last_rank_;
    const bool ends_node =
        ends_micro_batch || job_.topology.node_of(rank + 1) != job_.topology.node_of(rank);
    for (size_t p = 0; p < sums_.size(); ++p) {
      std::optional<GradientSum>& sum = sums_[p];
      if (gradients[p]) {
        if (!sum) sum.emplace(job_, job_.parameters()[p], micro_batch);
        sum->add(*gradients[p], job_.copies_of(rank));
      }
      if (sum && ends_node) sum->end_node();
      if (sum && ends_micro_batch) {
        sum->end_micro_batch(micro_batch + 1 == job_.config.accumulation_steps);
      }
    }
  }

  ReferencePass finish() && {
    pass_.mean_loss = mean_of(job_, pass_.losses);
    pass_.gradients.resize(sums_.size());
    for (size_t p = 0; p < sums_.size(); ++p) {
      if (sums_[p]) pass_.gradients[p] = std::move(*sums_[p]).finish();
    }
    return std::move(pass_);
  }

 private:
  const Job& job_;
  int last_rank_;
  ReferencePass pass_;
  std::vector<std::optional<GradientSum>> sums_;
};

}  // namespace

ReferencePass sum_shown_gradients(const Job& job, const Observation& observed) {
  GradientSums sums(job);
  for (int64_t index = 0; index < job.config.accumulation_steps; ++index) {
    for (const int rank : job.real_ranks()) {
      const RankObservation& own = observed.ranks[rank];
      sums.add(rank, index, job.is_script ? 0 : own.losses.at(index), own.gradients.at(index));
    }
  }
  return std::move(sums).finish();
}

ReferencePass Reference::train(const models::Weights& weights, double loss_scale) const {
  GradientSums sums(job);
  visit(weights, loss_scale, [&](int rank, int64_t index, const MicroBatch& result) {
    sums.add(rank, index, result.loss, result.gradients);
  });
  return std::move(sums).finish();
}

void Reference::visit(const models::Weights& weights, double loss_scale, const Visit& take) const {
  const Passes passes(job, weights);
  const std::vector<int> ranks = job.real_ranks();
  const int64_t count = std::ssize(ranks);
  ordered_loop(
      count * job.config.accumulation_steps, jobs,
      [&](int64_t i) { return passes.train(loss_scale, ranks[i % count], i / count); },
      [&](int64_t i, const MicroBatch& result) {
        take(ranks[i % count], i / count, result);
        tick();
      });
}

MicroBatch Reference::pass(const models::Weights& weights, double loss_scale, int rank,
                           int64_t index) const {
  return Passes(job, weights).train(loss_scale, rank, index);
}

MicroBatch Reference::in_fp32(const models::Weights& weights, double loss_scale, int rank,
                              int64_t index) const {
  Job wide = job;
  for (models::ParameterSpec& parameter : models::parameters_of(wide.model)) {
    parameter.dtype = DType::f32;
  }
  return Passes(wide, weights).train(loss_scale, rank, index);
}

ReferencePass Reference::evaluate(const models::Weights& weights, int64_t pass) const {
  const Passes passes(job, weights);
  const std::vector<int> ranks = job.real_ranks();
  const auto compute = [&](int64_t i) {
    return passes.evaluate(job.evaluation_batch(pass, ranks[i]));
  };
  ReferencePass result{.losses = std::vector<std::vector<double>>(job.dp())};
  ordered_loop(std::ssize(ranks), jobs, compute, [&](int64_t i, double loss) {
    result.losses[ranks[i]] = {loss};
    tick();
  });
  result.mean_loss = mean_of(job, result.losses);
  return result;
}

}  // namespace shardsim::harness
