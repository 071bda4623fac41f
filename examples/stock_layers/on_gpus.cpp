// mpirun -n 4 stock_layers_on_gpus
#include <iostream>

#include "engine/cuda/gpu_platform.h"
#include "examples/stock_layers/train.h"

int main() try {
  const shardsim::GpuPlatform process;
  train(process.platform());
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
