#pragma once

#include <memory>

#include "engine/mpi/endpoint.h"

namespace shardsim::mpi {

// A program that is one rank of one job, from its start to its end.
struct Process {
  Process() = default;
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  ~Process() {
    if (std::uncaught_exceptions() > 0 || !endpoint || endpoint->has_stopped()) world.abandon();
  }

  // With 0, a node is as large as the first host.
  Topology topology(int ranks_per_node) const {
    return {world.size(), ranks_per_node != 0 ? ranks_per_node : world.ranks_on_first_host()};
  }

  World world;
  std::unique_ptr<Endpoint> endpoint;
};

}  // namespace shardsim::mpi
