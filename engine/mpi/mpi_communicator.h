#pragma once

#include <map>

#include "engine/mpi/endpoint.h"

namespace shardsim::mpi {

// Collectives on the host's memory. Members send one another their pieces, and each forms its own
// result, so sums have the simulator's order and rounding, which MPI's reductions do not promise.
class MpiCommunicator final : public Endpoint {
 public:
  using Endpoint::Endpoint;

  Ticket start(const Collective& collective) override;
  void wait(Ticket ticket) override;

 private:
  struct Flight {
    CollectiveKind kind;
    DType dtype;
    std::span<std::byte> output;
    std::vector<int64_t> bytes_by_member;  // That this rank expects.
  };

  std::map<Ticket, Flight> flights_;
};

}  // namespace shardsim::mpi
