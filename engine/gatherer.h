#pragma once

#include <list>
#include <vector>

#include "engine/parameter.h"

namespace shardsim::engine {

// Turns shards into whole parameters, many in one asynchronous collective, and back.
class Gatherer {
 public:
  // The two differ only under qwZ.
  enum class Values { for_a_pass, exact };

  explicit Gatherer(const Context& context) : context_(context) {}

  // Starts to gather released parameters: within the hpZ group those that have secondary shards,
  // and the others from all ranks.
  void start(Parameters parameters, Values values);
  // Returns with the parameter gathered, and its secondary shard cut. So are those that travelled
  // with it.
  void wait(Parameter& parameter);
  void wait_for_all();
  // Leaves the parameter released, whatever its state.
  void release(Parameter& parameter);

 private:
  // Parameters travel together if they agree on this.
  struct Route {
    bool secondary = false;
    DType dtype = DType::f32;  // Bytes are encoded shards.

    auto operator<=>(const Route&) const = default;
  };

  struct Flight {
    Route route;
    std::vector<Parameter*> parameters;
    std::vector<kernels::WireItem<Elements>> items;
    Array wire;
    int rows = 0;
    Ticket ticket{};
  };

  void start_gather(Route route, std::vector<Parameter*> parameters);
  void finish_gather(std::list<Flight>::iterator flight);
  void decode(const Flight& flight) const;

  Context context_;
  std::list<Flight> flights_;
};

// Makes the rank's secondary shard from the exact value. Does nothing without hpZ.
void cut_secondary(const Context& context, Parameter& parameter, ConstElements whole);

}  // namespace shardsim::engine
