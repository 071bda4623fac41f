#include "engine/gatherer.h"

#include <algorithm>

namespace shardsim::engine {

namespace {

using State = Parameter::State;

void free_whole(Parameter& parameter) {
  parameter.transition(State::gathered, State::released);
  parameter.whole = {};
}

}  // namespace

void Gatherer::start(Parameters parameters) {
  std::vector<Parameter*> from_primary;
  std::vector<Parameter*> from_secondary;
  for (Parameter* parameter : parameters) {
    if (parameter->layout.numel == 0) {
      parameter->transition(State::released, State::gathered);
    } else {
      (parameter->secondary.empty() ? from_primary : from_secondary).push_back(parameter);
    }
  }
  start_from(std::move(from_primary), /*secondary=*/false);
  start_from(std::move(from_secondary), /*secondary=*/true);
}

void Gatherer::wait(Parameter& parameter) {
  if (parameter.state == State::in_flight) {
    land(std::ranges::find_if(flights_, [&](const Flight& flight) {
      return std::ranges::count(flight.parameters, &parameter) > 0;
    }));
  }
}

void Gatherer::wait_for_all() {
  while (!flights_.empty()) land(flights_.begin());
}

void Gatherer::release(Parameter& parameter) {
  wait(parameter);
  if (parameter.state == State::gathered && parameter.secondary.empty()) {
    cut_secondary(context_, parameter, parameter.whole.span());
  }
  free_whole(parameter);
}

void Gatherer::discard(Parameter& parameter) {
  wait(parameter);
  if (parameter.state != State::released) free_whole(parameter);
}

void Gatherer::start_from(std::vector<Parameter*> parameters, bool secondary) {
  if (parameters.empty()) return;
  Communicator& communicator = context_.communicator;
  const RankGroup group =
      secondary ? parameters[0]->layout.secondary_group(communicator.rank()) : communicator.world();
  const auto shard_of = [&](const Parameter* parameter) {
    return (secondary ? parameter->secondary : parameter->shard).span();
  };

  Flight& flight = flights_.emplace_back(Flight{.parameters = std::move(parameters)});
  int64_t row_numel = 0;
  for (const Parameter* parameter : flight.parameters) row_numel += std::ssize(shard_of(parameter));
  flight.rows = group.size;
  flight.wire = {context_.memory, row_numel * group.size, MemoryKind::communication};
  const std::span<float> own_row =
      flight.wire.span().subspan(group.index_of(communicator.rank()) * row_numel, row_numel);

  std::vector<kernels::CopyItem> copies;
  int64_t column = 0;
  for (Parameter* parameter : flight.parameters) {
    const std::span<const float> shard = shard_of(parameter);
    parameter->transition(State::released, State::in_flight);
    parameter->whole = {context_.memory, parameter->layout.numel, MemoryKind::gathered};
    parameter->gathered_from_secondary = secondary;
    copies.push_back({shard, own_row.subspan(column, shard.size())});
    flight.items.push_back({parameter->whole.span(), column, std::ssize(shard)});
    column += std::ssize(shard);
  }
  context_.kernels.copy(copies);
  flight.ticket = communicator.start({.kind = CollectiveKind::all_gather,
                                      .group = group,
                                      .count = row_numel,
                                      .input = own_row.data(),
                                      .output = flight.wire.data(),
                                      .purpose = secondary ? "secondary shards" : "weights",
                                      .parameters = names_of(flight.parameters)});
}

void Gatherer::land(std::list<Flight>::iterator flight) {
  context_.communicator.wait(flight->ticket);
  context_.kernels.unpack({flight->wire.data(), flight->rows, flight->wire.numel() / flight->rows},
                          flight->items);
  for (Parameter* parameter : flight->parameters) {
    parameter->transition(State::in_flight, State::gathered);
  }
  flights_.erase(flight);
}

void cut_secondary(const Context& context, Parameter& parameter, std::span<const float> whole) {
  const Layout& layout = parameter.layout;
  if (layout.hpz == 1) return;
  parameter.secondary = {context.memory, layout.secondary_numel(), MemoryKind::secondary_shard};
  const Slice slice = layout.secondary(context.communicator.rank());
  context.kernels.copy({{{slice.of(whole), parameter.secondary.span()}}});
}

}  // namespace shardsim::engine
