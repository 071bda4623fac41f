// Helpers for tests only.
#pragma once

#include <torch/nn/modules/linear.h>

#include <mutex>

#include "engine/engine.h"
#include "support/testing.h"

namespace shardsim {

// LibTorch's layers draw from one generator, which the ranks have to take turns at.
inline std::mutex& generator_mutex() {
  static std::mutex mutex;
  return mutex;
}

template <typename Net>
std::shared_ptr<Net> seeded(int seed) {
  const std::scoped_lock lock(generator_mutex());
  at::manual_seed(seed);
  return std::make_shared<Net>();
}

inline at::Tensor sample(int rank, int step) {
  return torch::arange(8.0).mul(rank + 1).add(step).sin().view({2, 4});
}

struct TwoLayers : torch::nn::Module {
  torch::nn::Linear body = register_module("body", torch::nn::Linear(4, 3));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(3, 1));

  virtual at::Tensor loss(int rank, int step) {
    return head(body(sample(rank, step).to(body->weight.dtype())).tanh()).square().mean();
  }
};

}  // namespace shardsim
