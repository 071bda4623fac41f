#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "engine/platform/communicator.h"
#include "support/elements.h"

namespace shardsim {

enum class Phase { forward, backward, optimizer, save, load };

// Edges in the engine's own bookkeeping, which nothing else shows.
enum class Event {
  bucket_exactly_full,
  gradient_larger_than_bucket,
  gradient_missing,
  read_in_flight
};

struct LossScale {
  double value = 1;
  int64_t tolerance = 1;    // Overflows to go until it is halved.
  int64_t clean_steps = 0;  // Since the last overflow.

  bool operator==(const LossScale&) const = default;
};

// How far training has come. The same on every rank.
struct Progress {
  int64_t steps = 0;
  int64_t applied_steps = 0;  // Those that were not skipped, which the schedule counts.
  LossScale loss_scale;

  bool operator==(const Progress&) const = default;
};

// An operator is about to compute with these values.
struct ParameterUse {
  std::string_view name;
  ConstElements values;
  RankGroup gathered_from;
  bool from_secondary_shards = false;
};

// This rank's part of a parameter: the elements from `offset` on, without padding.
struct ShardView {
  std::string_view name;
  std::span<const int64_t> shape;
  DType dtype = DType::f32;
  bool trainable = false;
  int64_t offset = 0;
  ConstElements weight;  // The fp32 master, if there is one.
  // Of the step just taken: times the loss scale, and not clipped. Only with `has_gradient`.
  ConstElements gradient;
  bool has_gradient = false;
  // Adam's two moments, or SGD's momentum as the first. Empty until the first update.
  std::span<const float> first_moment;
  std::span<const float> second_moment;
  int64_t updates = 0;
};

// Hears what one rank's engine does, on that rank's thread. It must not call back into the engine,
// and what it is shown is valid only during the call. Values are in the platform's Memory.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void on_phase(int64_t /*step*/, Phase /*phase*/) {}
  // The engine is about to pin these parameters in place of the ones before, and may wait for them.
  virtual void on_pin(std::span<const std::string_view> /*names*/) {}
  virtual void on_event(Event /*event*/) {}
  virtual void on_use(const ParameterUse& /*use*/) {}
  // For every parameter, after each step.
  virtual void on_shard(const ShardView& /*shard*/) {}
};

}  // namespace shardsim
