#include "harness/targets/mpi/protocol.h"

#include "support/formats/document.h"

namespace shardsim {
namespace harness {

void fields(Like<Started> auto& of, auto& visit) {
  visit(of.signature, of.group, of.traffic);
}

}  // namespace harness

namespace harness::validation {
namespace {

void visit_result(auto& of, auto& visit) {
  visit(of.own.losses, of.own.summary, of.own.trace, of.own.progress, of.own.memory,
        of.own.finished, of.own.error, of.stop, of.misuse);
}

}  // namespace

Scenario Source::read() const {
  return scenarios::parse_scenario(
      json.empty() ? formats::read_document(file) : formats::parse_json(json, {file, 1}),
      overrides);
}

mpi::Bytes encode_result(const RankResult& result) {
  Encoder out;
  visit_result(result, out);
  for (const sim::FiredFault& firing : result.fired) {
    out(firing.index, firing.fault, firing.file.string());
  }
  return std::move(out.bytes);
}

RankResult decode_result(std::span<const std::byte> bytes) {
  RankResult result;
  Decoder in(bytes);
  visit_result(result, in);
  while (!in.empty()) {
    result.fired.push_back({in.take<size_t>(), in.take<sim::Fault>(), in.take<std::string>()});
  }
  return result;
}

mpi::Message next_message(mpi::World& world, mpi::Channel channel) {
  for (mpi::Backoff backoff(world);; backoff.pause()) {
    if (std::optional<mpi::Message> message = world.receive(channel)) return std::move(*message);
  }
}

}  // namespace harness::validation
}  // namespace shardsim
