#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace shardsim {

using Block = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>& inputs)>;

// Returns block(inputs), but frees the block's activations, and runs it again in the backward pass.
// Gradients are those of the plain call, bit for bit. The block may use any parameter, frozen or
// shared with other code, and no input has to need a gradient. It works without an engine too.
//
// The block is kept until the backward pass, so it must own what it captures, and must do the same
// both times. LibTorch's CPU generator is rewound for it. The inputs must not be changed in place.
std::vector<at::Tensor> recompute(const std::vector<at::Tensor>& inputs, Block block);

}  // namespace shardsim
