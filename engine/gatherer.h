#pragma once

#include <list>
#include <vector>

#include "engine/parameter.h"

namespace shardsim::engine {

// Turns shards into whole parameters, many in one asynchronous collective, and back.
class Gatherer {
 public:
  explicit Gatherer(const Context& context) : context_(context) {}

  // Starts to gather released parameters: within the hpZ group those that have secondary shards,
  // and the others from all ranks.
  void start(Parameters parameters);
  // Returns with the parameter gathered. Those that travelled with it are then gathered too.
  void wait(Parameter& parameter);
  void wait_for_all();
  // Cuts the rank's secondary shard, if there is none, and then discards the whole parameter.
  void release(Parameter& parameter);
  // Leaves the parameter released, whatever its state.
  void discard(Parameter& parameter);

 private:
  struct Flight {
    std::vector<Parameter*> parameters;
    std::vector<kernels::WireItem<float>> items;
    Buffer<float> wire;
    int rows = 0;
    Ticket ticket{};
  };

  void start_from(std::vector<Parameter*> parameters, bool secondary);
  void land(std::list<Flight>::iterator flight);

  Context context_;
  std::list<Flight> flights_;
};

// Copies this rank's part of `whole` into a new secondary shard. Does nothing without hpZ.
void cut_secondary(const Context& context, Parameter& parameter, std::span<const float> whole);

}  // namespace shardsim::engine
