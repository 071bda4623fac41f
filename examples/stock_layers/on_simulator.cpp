#include <iostream>

#include "examples/stock_layers/train.h"
#include "sim/cluster.h"

int main() try {
  shardsim::sim::Cluster cluster({.topology = {.ranks = 16, .ranks_per_node = 4}});
  const shardsim::sim::Outcome outcome = cluster.run(train);
  for (const auto& incident : outcome.incidents) std::cerr << incident.message << "\n";
  return outcome.incidents.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
