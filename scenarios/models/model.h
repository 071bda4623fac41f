#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "scenarios/models/batch.h"
#include "scenarios/models/model_spec.h"

namespace torch::nn {
class Module;
}

namespace shardsim::models {

// An ordinary LibTorch model. It knows nothing of sharding, except where its leaves are.
struct Model {
  std::shared_ptr<torch::nn::Module> module;
  std::vector<at::Tensor> parameters;  // As in parameters_of(spec).
  at::Device device = at::kCPU;
  // Small models on the CPU otherwise run on fused operators, which round differently.
  bool stock_operators = false;
  std::shared_ptr<torch::nn::Module> buffers;  // The child that holds them, if there are any.
};

inline constexpr const char* buffers_module = "(buffers)";

// Without weights, every value is NaN.
Model build_model(const ModelSpec& spec, const Weights* weights, at::Device device = at::kCPU);

// The same in two steps, so that the model can be sharded as it grows. `shard` is called whenever
// the next parameter would make those added since the last call larger than the largest one.
Model empty_model(at::Device device = at::kCPU);
void grow_model(Model& model, const ModelSpec& spec, const Weights* weights,
                const std::function<void()>& shard);

// Makes the parameters of each type views of one tensor, and the matrices transposed ones.
void flatten_parameters(const Model& model);

// Replaces the model's modules with ones that hold these tensors as the spec says.
void rebuild_modules(Model& model, const ModelSpec& spec, std::vector<at::Tensor> parameters);

// Holds `values`, or NaN without them.
at::Tensor make_tensor(const Shape& shape, DType dtype, const std::vector<float>* values,
                       at::Device device);

// The mean loss of a micro-batch, in fp32. Threads may call it at the same time. With `recompute`,
// each layer runs again in the backward pass, which all the arguments must then outlive.
at::Tensor loss_of(const ModelSpec& spec, const Model& model, const Batch& batch,
                   bool recompute = false);

// LibTorch keeps this setting for each thread. Every thread that runs a model must call it, since
// a sum that is split among threads rounds differently.
void compute_on_this_thread_only();

}  // namespace shardsim::models
