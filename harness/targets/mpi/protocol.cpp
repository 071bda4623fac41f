#include "harness/targets/mpi/protocol.h"

#include "support/formats/document.h"

namespace shardsim::harness::validation {

Scenario Source::read() const {
  return scenarios::parse_scenario(
      json.empty() ? formats::read_document(file) : formats::parse_json(json, {file, 1}),
      overrides);
}

mpi::Message next_message(mpi::World& world, mpi::Channel channel) {
  for (mpi::Backoff backoff(world);; backoff.pause()) {
    if (std::optional<mpi::Message> message = world.receive(channel)) return std::move(*message);
  }
}

}  // namespace shardsim::harness::validation
