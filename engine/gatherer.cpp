#include "engine/gatherer.h"

#include <algorithm>
#include <array>
#include <map>

#include "engine/quantized_wire.h"

namespace shardsim::engine {
namespace {

using State = Parameter::State;

void copy_secondary(const Context& context, Parameter& parameter, ConstElements whole,
                    const Layout& layout) {
  if (layout.hpz == 1) return;
  parameter.secondary =
      context.padded_copy(layout.secondary(context.rank()).of(whole), layout.secondary_numel(),
                          whole.dtype, MemoryKind::secondary_shard);
}

}  // namespace

void Gatherer::start(Parameters parameters, Values values) {
  const bool encoded = context_.quantizes_weights() && values == Values::for_a_pass;
  const bool may_use_secondary = encoded == context_.quantizes_weights();
  std::map<Route, std::vector<Parameter*>> by_route;
  for (Parameter* parameter : parameters) {
    parameter->whole = {context_.memory, parameter->layout.numel, parameter->dtype,
                        MemoryKind::gathered};
    if (parameter->whole.empty()) {
      parameter->transition(State::released, State::gathered);
    } else {
      by_route[{.secondary = may_use_secondary && !parameter->secondary.empty(),
                .dtype = encoded ? DType::byte : parameter->dtype}]
          .push_back(parameter);
    }
  }
  for (auto& [route, together] : by_route) start_gather(route, std::move(together));
}

void Gatherer::wait(Parameter& parameter) {
  if (parameter.state == State::in_flight) {
    finish_gather(std::ranges::find_if(flights_, [&](const Flight& flight) {
      return std::ranges::count(flight.parameters, &parameter) > 0;
    }));
  }
}

void Gatherer::wait_for_all() {
  while (!flights_.empty()) finish_gather(flights_.begin());
}

void Gatherer::release(Parameter& parameter) {
  wait(parameter);
  if (parameter.state == State::released) return;
  parameter.transition(State::gathered, State::released);
  parameter.whole = {};
}

void Gatherer::start_gather(Route route, std::vector<Parameter*> parameters) {
  const RankGroup group = route.secondary ? parameters[0]->layout.secondary_group(context_.rank())
                                          : context_.communicator.world();
  Flight& flight = flights_.emplace_back(
      Flight{.route = route, .parameters = std::move(parameters), .rows = group.size});
  int64_t row_numel = 0;
  for (Parameter* parameter : flight.parameters) {
    parameter->transition(State::released, State::in_flight);
    parameter->gathered_from_secondary = route.secondary;
    const Layout layout =
        route.dtype == DType::byte ? encoded_layout(parameter->layout) : parameter->layout;
    const int64_t columns = route.secondary ? layout.secondary_numel() : layout.shard_numel();
    flight.items.push_back({parameter->whole.elements(), row_numel, columns});
    row_numel += columns;
  }
  flight.wire = {context_.memory, row_numel * group.size, route.dtype, MemoryKind::communication};
  const Elements own_row =
      flight.wire.elements().slice(group.index_of(context_.rank()) * row_numel, row_numel);

  std::vector<kernels::CopyItem> copies;
  std::vector<kernels::WireItem<ConstElements>> encodings;
  for (size_t i = 0; i < flight.items.size(); ++i) {
    const Parameter& parameter = *flight.parameters[i];
    const Array& shard = route.secondary ? parameter.secondary : parameter.shards.weight;
    if (shard.dtype() == route.dtype) {
      copies.push_back({shard.elements(), own_row.slice(flight.items[i].column, shard.numel())});
    } else {
      encodings.push_back({shard.elements(), flight.items[i].column, shard.numel()});
    }
  }
  context_.kernels.copy(copies);
  context_.kernels.quantize(encodings, {own_row}, 1, weight_quantizer);
  flight.ticket =
      context_.communicator.start({.kind = CollectiveKind::all_gather,
                                   .group = group,
                                   .dtype = route.dtype,
                                   .count = row_numel,
                                   .input = own_row.data,
                                   .output = flight.wire.data(),
                                   .purpose = route.secondary ? "secondary shards" : "weights",
                                   .parameters = names_of(flight.parameters)});
}

void Gatherer::finish_gather(std::list<Flight>::iterator flight) {
  context_.communicator.wait(flight->ticket);
  if (flight->route.dtype == DType::byte) {
    decode(*flight);
  } else {
    context_.kernels.unpack({flight->wire.elements(), flight->rows}, flight->items);
  }
  for (Parameter* parameter : flight->parameters) {
    parameter->transition(State::in_flight, State::gathered);
    if (parameter->secondary.empty() && !context_.quantizes_weights()) {
      cut_secondary(context_, *parameter, parameter->whole.elements());
    }
  }
  flights_.erase(flight);
}

// Secondary shards keep the codes, because to encode decoded values would move them again.
void Gatherer::decode(const Flight& flight) const {
  for (size_t i = 0; i < flight.items.size(); ++i) {
    Parameter& parameter = *flight.parameters[i];
    const auto& [whole, column, columns] = flight.items[i];
    const Layout layout = encoded_layout(parameter.layout);
    const Array codes(context_.memory, layout.numel, DType::byte, MemoryKind::communication);
    context_.kernels.unpack({flight.wire.elements(), flight.rows},
                            {{{codes.elements(), column, columns}}});
    context_.kernels.dequantize(
        std::array{kernels::Wire<ConstElements>{codes.elements(), layout.ranks}},
        {{{whole, 0, parameter.layout.shard_numel()}}}, weight_quantizer);
    if (parameter.secondary.empty()) copy_secondary(context_, parameter, codes.elements(), layout);
  }
}

void cut_secondary(const Context& context, Parameter& parameter, ConstElements whole) {
  const Layout& layout = parameter.layout;
  if (layout.hpz == 1 || !context.quantizes_weights()) {
    copy_secondary(context, parameter, whole, layout);
    return;
  }
  // It spans whole primary shards, so these are the codes that their owners would send.
  parameter.secondary = {context.memory, encoded_layout(layout).secondary_numel(), DType::byte,
                         MemoryKind::secondary_shard};
  context.kernels.quantize(
      {{{layout.secondary(context.rank()).of(whole), 0, layout.shard_numel()}}},
      {parameter.secondary.elements(), layout.ranks / layout.hpz}, 1, weight_quantizer);
}

}  // namespace shardsim::engine
