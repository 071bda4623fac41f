// Each kind of model as a function of its parameters, which come in the order of its spec.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "engine/recompute.h"
#include "engine/tensor_elements.h"
#include "scenarios/models/batch.h"
#include "scenarios/models/causal_lm_spec.h"
#include "scenarios/models/probe_spec.h"

namespace shardsim::models {

struct ForwardPass {
  std::span<const at::Tensor> parameters;
  at::Device device;
  const Batch& batch;
  bool recomputes = false;
  bool fuses = false;  // Whether it may use models/fused/.

  // layer(x). The function must own what it captures.
  template <typename Function>
  at::Tensor through(const Function& layer, const at::Tensor& x) const {
    if (!recomputes) return layer(x);
    return recompute({x}, [layer](const std::vector<at::Tensor>& inputs) {
      return std::vector{layer(inputs[0])};
    })[0];
  }
};

at::Tensor loss_of(const ProbeSpec& spec, const ForwardPass& pass);
at::Tensor loss_of(const CausalLmSpec& spec, const ForwardPass& pass);

}  // namespace shardsim::models
