#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "scenarios/models/batch.h"
#include "scenarios/models/causal_lm_spec.h"

namespace shardsim::models {

// A language model's module with its tensors. It computes as PEFT's wrappers do: an adapter works
// in fp32, and the result has the type of the base.
class Layer {
 public:
  Layer(const LmModule& module, std::span<const at::Tensor> parameters, bool fuses = false)
      : module_(module), parameters_(parameters), fuses_(fuses) {}

  const at::Tensor& weight() const { return parameters_[module_.weight]; }
  at::Tensor linear(const at::Tensor& x, const Batch& batch) const;
  at::Tensor embed(const at::Tensor& tokens, int64_t padding_token) const;

  // The rest needs an adapter, and gives fp32.

  // The tensors that they read.
  std::vector<at::Tensor> tensors() const;
  // The length of each output's weights with the adapter added, which DoRA divides by.
  at::Tensor norms() const;
  at::Tensor merged_weight() const;
  at::Tensor merged_bias() const;

 private:
  std::optional<at::Tensor> find(int position) const;
  at::Tensor adapted_weight() const;
  at::Tensor decomposition_factors() const;

  const LmModule& module_;
  std::span<const at::Tensor> parameters_;
  bool fuses_;
};

}  // namespace shardsim::models
