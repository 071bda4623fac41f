#pragma once

#include <map>
#include <memory>
#include <vector>

#include "engine/reduction.h"

namespace shardsim::engine {

// Averages gradients over the ranks in buckets, and adds each rank's part to its gradient shard.
// One bucket travels while the next one fills.
class Reducer {
 public:
  // A whole gradient, and what keeps it alive. Without an owner it counts as zeros.
  struct Gradient {
    ConstElements values;
    std::shared_ptr<const void> owner;
  };

  explicit Reducer(const Context& context) : context_(context) {}

  // All ranks must add the same parameters in the same order.
  void add(Parameter& parameter, Gradient gradient);
  // Returns when all that was added is in the gradient shards.
  void finish();

 private:
  struct Bucket {
    std::vector<Parameter*> parameters;
    std::vector<ConstElements> gradients;
    std::vector<std::shared_ptr<const void>> owners;
    int64_t numel = 0;
  };

  void send(DType wire_dtype);
  void finish_reduction();

  Context context_;
  std::map<DType, Bucket> buckets_;  // By the type on the wire.
  std::unique_ptr<Reduction> flight_;
  std::vector<Parameter*> in_flight_;
};

}  // namespace shardsim::engine
