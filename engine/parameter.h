#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/array.h"
#include "engine/config.h"
#include "engine/layout.h"
#include "engine/platform/platform.h"
#include "kernels/kernels.h"
#include "support/shape.h"

namespace shardsim::engine {

// What the parts of one rank's engine work with.
struct Context {
  Communicator& communicator;
  Memory& memory;
  const kernels::Kernels& kernels;
  const EngineConfig& config;
  Observer* observer;
  Device* device;

  void report(Event event) const {
    if (observer != nullptr) observer->on_event(event);
  }

  int rank() const { return communicator.rank(); }
  int ranks() const { return communicator.world().size; }
  Layout layout_of(int64_t numel) const { return {numel, ranks(), config.zero.hpz}; }
  // A single rank sends nothing, so it has nothing to quantize.
  bool quantizes_weights() const { return config.quantization.weights && ranks() > 1; }
  bool quantizes_gradients() const { return config.quantization.gradients && ranks() > 1; }

  // A new array of `numel` elements: the source's, converted, and then zeros.
  Array padded_copy(ConstElements source, int64_t numel, DType dtype, MemoryKind kind) const;
};

// What a rank keeps of a parameter from step to step. Each array is padded with zeros to the
// layout's length. All but the weight appear with the first update, and outlast a freeze.
struct Shards {
  Array weight;  // In the parameter's type.
  Array master;  // fp32, for a 16-bit weight, which is then always this rounded.
  Array first_moment;
  Array second_moment;
  int64_t updates = 0;

  const Array& exact_weight() const { return master.empty() ? weight : master; }
};

// One rank's record of one parameter.
struct Parameter {
  //   released --start--> in_flight --wait--> gathered --release--> released
  enum class State { released, in_flight, gathered };

  std::string name;  // Of a tied parameter, the first.
  Shape shape;
  DType dtype = DType::f32;
  Layout layout;
  bool trainable = false;

  Shards shards;
  Array secondary;  // Empty unless it holds the current value; under qwZ, encoded.

  State state = State::released;
  Array whole;  // Without padding.
  bool gathered_from_secondary = false;

  Array gradient;
  bool has_reduced_gradient = false;  // In this step; until then, `gradient` is stale.
  bool used = false;                  // Got a gradient in this step: here, and at its end anywhere.

  // Throws std::logic_error if the parameter is not in state `from`.
  void transition(State from, State to);
  ShardView view(int rank) const;
};

using Parameters = std::span<Parameter* const>;

// The label of a collective.
std::vector<std::string_view> names_of(Parameters parameters);

}  // namespace shardsim::engine
