#include "validation/protocol.h"

#include "formats/document.h"

namespace shardsim {
namespace scenarios {

void fields(Like<Started> auto& of, auto& visit) {
  visit(of.signature, of.group, of.traffic);
}

}  // namespace scenarios

namespace validation {
namespace {

void visit_outcome(auto& of, auto& visit) {
  visit(of.own.losses, of.own.summary, of.own.trace, of.own.progress, of.own.memory,
        of.own.finished, of.own.error, of.stop, of.misuse);
}

}  // namespace

scenarios::Scenario Source::read() const {
  return scenarios::parse_scenario(
      json.empty() ? formats::read_document(file) : formats::parse_json(json, {file, 1}),
      overrides);
}

mpi::Bytes encode_outcome(const Outcome& outcome) {
  Encoder out;
  visit_outcome(outcome, out);
  for (const sim::Strike& strike : outcome.strikes) {
    out(strike.index, strike.fault, strike.file.string());
  }
  return std::move(out.bytes);
}

Outcome decode_outcome(std::span<const std::byte> bytes) {
  Outcome outcome;
  Decoder in(bytes);
  visit_outcome(outcome, in);
  while (!in.empty()) {
    outcome.strikes.push_back({in.take<size_t>(), in.take<sim::Fault>(), in.take<std::string>()});
  }
  return outcome;
}

mpi::Letter next_letter(mpi::World& world, mpi::Channel channel) {
  for (mpi::Backoff backoff(world);; backoff.pause()) {
    if (std::optional<mpi::Letter> letter = world.receive(channel)) return std::move(*letter);
  }
}

}  // namespace validation
}  // namespace shardsim
