#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/layout.h"
#include "engine/platform/platform.h"
#include "kernels/kernels.h"

namespace shardsim::engine {

// What the parts of one rank's engine work with.
struct Context {
  Communicator& communicator;
  Memory& memory;
  const kernels::Kernels& kernels;
};

// One rank's record of one parameter. Shards are padded with zeros to the layout's length.
struct Parameter {
  //   released --start--> in_flight --wait--> gathered --release--> released
  enum class State { released, in_flight, gathered };

  std::string name;  // Of a tied parameter, the first.
  Layout layout;
  bool trainable = false;

  Buffer<float> shard;
  Buffer<float> secondary;  // Empty unless it holds the current value.

  State state = State::released;
  Buffer<float> whole;  // Without padding.
  bool gathered_from_secondary = false;

  Buffer<float> gradient;
  bool has_reduced_gradient = false;  // In this step; until then, `gradient` is stale.
  bool used = false;                  // Got a gradient in this step: here, and at its end anywhere.

  Buffer<float> first_moment;
  Buffer<float> second_moment;
  int64_t updates = 0;

  // Throws std::logic_error if the parameter is not in state `from`.
  void transition(State from, State to);
  ShardView view(int rank) const;
};

using Parameters = std::span<Parameter* const>;

// The label of a collective.
std::vector<std::string_view> names_of(Parameters parameters);

}  // namespace shardsim::engine
