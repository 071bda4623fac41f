#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "engine/platform/communicator.h"

namespace shardsim {

enum class Phase { forward, backward, optimizer };

// An operator is about to compute with these values.
struct ParameterUse {
  std::string_view name;
  std::span<const float> values;
  RankGroup gathered_from;
  bool from_secondary_shards = false;
};

// This rank's part of a parameter: the elements from `offset` on, without padding.
struct ShardView {
  std::string_view name;
  int64_t offset = 0;
  std::span<const float> weight;
  // Of the step just taken, before clipping. Meaningful only with `has_gradient`.
  std::span<const float> gradient;
  bool has_gradient = false;
  // Adam's two moments, or SGD's momentum as the first. Empty where there is none.
  std::span<const float> first_moment;
  std::span<const float> second_moment;
  int64_t updates = 0;
};

// Hears what one rank's engine does, on that rank's thread. It must not call back into the engine,
// and what it is shown is valid only during the call.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void on_phase(int64_t /*step*/, Phase /*phase*/) {}
  // The engine is about to pin these parameters in place of the ones before, and may wait for them.
  virtual void on_pin(std::span<const std::string_view> /*names*/) {}
  virtual void on_use(const ParameterUse& /*use*/) {}
  // For every parameter, when the model has been sharded and after each step.
  virtual void on_shard(const ShardView& /*shard*/) {}
};

}  // namespace shardsim
