// Trains a model of stock torch::nn layers with ZeRO-3 and hpZ.
#include "examples/stock_layers/train.h"

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <iostream>
#include <numeric>

#include "engine/engine.h"

namespace nn = torch::nn;

void train(const shardsim::Platform& platform) {
  const int rank = platform.communicator.rank();
  const torch::Device device(platform.device != nullptr ? platform.device->name() : "cpu");
  torch::manual_seed(0);
  nn::Sequential model(nn::Linear(1, 32), nn::Tanh(), nn::LayerNorm(std::vector<int64_t>{32}),
                       nn::Linear(32, 1));
  model->to(device);

  shardsim::EngineConfig config;
  config.zero.hpz = std::gcd(4, platform.communicator.world().size);
  config.zero.persistent_parameter_numel = 0;
  config.optimizer.learning_rate = 0.01;
  shardsim::Engine engine(model.ptr(), config, platform);

  // Each rank sees its own points of a sine wave.
  const torch::Tensor x = torch::linspace(-2, 2, 8).add(rank / 32.0).unsqueeze(1).to(device);
  shardsim::StepResult result;
  for (int step = 0; step <= 100; ++step) {
    engine.forward_backward([&] { return torch::mse_loss(model->forward(x), x.sin()); });
    result = engine.step();
    if (rank == 0 && step % 25 == 0) {
      std::cout << "step " << step << ": loss " << result.loss << "\n";
    }
  }
  if (!(result.loss < 0.02)) throw std::runtime_error("the model did not learn the wave");

  const torch::Tensor bias = model->parameters().back();
  engine.with_gathered({bias}, [&] {
    if (rank == 0) std::cout << "the last bias is " << bias.item<float>() << "\n";
  });
}
