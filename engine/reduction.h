// The two ways in which a bucket of gradients becomes their mean.
#pragma once

#include <memory>
#include <span>

#include "engine/parameter.h"

namespace shardsim::engine {

// A reduction under way. Both ways divide before they sum, so that a sum cannot overflow where the
// mean would not.
class Reduction {
 public:
  virtual ~Reduction() = default;

  // Collective; call it once. This rank's shard of each mean, end to end, valid while this lives.
  virtual ConstElements finish() = 0;
};

// Both are collective, and have read the gradients when they return. An empty one counts as zeros.
std::unique_ptr<Reduction> start_reduce_scatter(const Context& context, Parameters parameters,
                                                std::span<const ConstElements> gradients,
                                                DType wire_dtype);
std::unique_ptr<Reduction> start_quantized_reduction(const Context& context, Parameters parameters,
                                                     std::span<const ConstElements> gradients);

}  // namespace shardsim::engine
