#include "engine/platform/staged_communicator.h"

#include "engine/platform/signature.h"

namespace shardsim {

Ticket StagedCommunicator::start(const Collective& collective) {
  require_valid(collective, rank(), topology());
  const std::span<const std::byte> input = collective.input_of(rank());
  Flight flight{{host_memory_, std::ssize(input), MemoryKind::communication},
                {host_memory_, collective.output_bytes(), MemoryKind::communication},
                collective.output};
  transfer(&device_, input, flight.input.data());
  Collective staged = collective;
  staged.input = flight.input.data();
  staged.output = flight.output.data();
  const Ticket ticket = host_.start(staged);
  flights_.emplace(ticket, std::move(flight));
  return ticket;
}

void StagedCommunicator::wait(Ticket ticket) {
  host_.wait(ticket);
  const auto landed = flights_.extract(ticket);
  transfer(&device_, landed.mapped().output.span(), landed.mapped().destination);
}

void StagedCommunicator::abort() noexcept {
  host_.abort();
  flights_.clear();
}

}  // namespace shardsim
