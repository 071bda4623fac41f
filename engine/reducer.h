#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/parameter.h"

namespace shardsim::engine {

// Averages gradients over the ranks in buckets, and adds each rank's part to its gradient shard.
// One bucket travels while the next one fills.
class Reducer {
 public:
  // A whole gradient, and what keeps it alive. Without an owner it counts as zeros.
  struct Gradient {
    std::span<const float> values;
    std::shared_ptr<const void> owner;
  };

  Reducer(const Context& context, int64_t bucket_numel)
      : context_(context), max_bucket_numel_(bucket_numel) {}

  // All ranks must add the same parameters in the same order.
  void add(Parameter& parameter, Gradient gradient);
  // Returns when all that was added is in the gradient shards.
  void finish();

 private:
  struct Flight {
    std::vector<Parameter*> parameters;
    Buffer<float> wire;
    const float* own_row = nullptr;
    Ticket ticket{};
  };

  void send_bucket();
  void land();

  Context context_;
  int64_t max_bucket_numel_;
  std::vector<Parameter*> bucket_;
  std::vector<Gradient> gradients_;
  int64_t bucket_numel_ = 0;
  std::optional<Flight> flight_;
};

}  // namespace shardsim::engine
