#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace shardsim {

// Runs code that may use different parameters on different ranks, such as a mixture of experts.
//
// All ranks make the call. `parameters` lists all that the body may use on any rank, and `inputs`
// the other tensors through which a gradient may leave it. The parameters are gathered as a unit
// in both passes, and a rank that did not use one contributes zeros to its gradient.
//
// Without an engine it just calls the body, so the same model also runs unsharded.
std::vector<at::Tensor> run_leaf(const std::vector<at::Tensor>& parameters,
                                 const std::vector<at::Tensor>& inputs,
                                 const std::function<std::vector<at::Tensor>()>& body);

}  // namespace shardsim
