// Trains a model of stock torch::nn layers with ZeRO-3 and hpZ, on 16 simulated ranks.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <iostream>

#include "engine/engine.h"
#include "sim/cluster.h"

namespace {

namespace nn = torch::nn;

// One rank's program. Nothing in it knows that the ranks are simulated.
void train(const shardsim::Platform& platform) {
  const int rank = platform.communicator.rank();
  nn::Sequential model(nn::Linear(1, 32), nn::Tanh(), nn::LayerNorm(std::vector<int64_t>{32}),
                       nn::Linear(32, 1));

  shardsim::EngineConfig config;
  config.zero.hpz = 4;
  config.zero.persistent_parameter_numel = 0;
  config.optimizer.learning_rate = 0.01;
  shardsim::Engine engine(model.ptr(), config, platform);

  // Each rank sees its own points of a sine wave.
  const torch::Tensor x = torch::linspace(-2, 2, 8).add(rank / 32.0).unsqueeze(1);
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

}  // namespace

int main() try {
  torch::manual_seed(0);
  shardsim::sim::Cluster cluster({.topology = {.ranks = 16, .ranks_per_node = 4}});
  const shardsim::sim::Outcome outcome = cluster.run(train);
  for (const auto& incident : outcome.incidents) std::cerr << incident.message << "\n";
  return outcome.incidents.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
