// Each kind of model as a function of its parameters, which come in the order of its spec.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "models/batch.h"
#include "models/causal_lm_spec.h"
#include "models/probe_spec.h"

namespace shardsim::models {

at::Tensor loss_of(const ProbeSpec& spec, std::span<const at::Tensor> parameters,
                   const Batch& batch);
at::Tensor loss_of(const CausalLmSpec& spec, std::span<const at::Tensor> parameters,
                   const Batch& batch);

}  // namespace shardsim::models
