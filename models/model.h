#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "models/batch.h"
#include "models/model_spec.h"

namespace torch::nn {
class Module;
}

namespace shardsim::models {

// An ordinary LibTorch model. It knows nothing of sharding, except where its leaves are.
struct Model {
  std::shared_ptr<torch::nn::Module> module;
  std::vector<at::Tensor> parameters;  // As in parameters_of(spec).
  // The mean loss of a micro-batch. Threads may call it at the same time.
  std::function<at::Tensor(const Batch&)> loss;
};

// The spec must outlive the model. Without weights, every value is NaN.
Model build_model(const ModelSpec& spec, const Weights* weights);

// LibTorch keeps this setting for each thread. Every thread that runs a model must call it, since
// a sum that is split among threads rounds differently.
void compute_on_this_thread_only();

}  // namespace shardsim::models
