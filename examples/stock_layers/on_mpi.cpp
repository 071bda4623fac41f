// mpirun -n 4 stock_layers_on_mpi
#include <iostream>

#include "engine/mpi/mpi_platform.h"
#include "examples/stock_layers/train.h"

int main() try {
  const shardsim::MpiPlatform process;
  train(process.platform());
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
