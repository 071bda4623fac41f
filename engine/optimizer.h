#pragma once

#include "engine/config.h"
#include "engine/parameter.h"

namespace shardsim::engine {

// The end of a step: the ranks agree on its totals, and each updates its own shards.
class Optimizer {
 public:
  struct Totals {
    double mean_loss = 0;
    double gradient_norm = 0;
  };

  Optimizer(const Context& context, const EngineConfig& config)
      : context_(context), config_(config.optimizer), max_norm_(config.max_gradient_norm) {}

  // Gives a trainable parameter a gradient shard and zeroed state, unless it has them.
  void enrol(Parameter& parameter) const;
  // Collective. Afterwards `used` says whether any rank used the parameter.
  Totals agree(Parameters parameters, double local_loss) const;
  // Clips and applies the gradients of the parameters that were used, and leaves the rest alone.
  void update(Parameters parameters, double gradient_norm) const;

 private:
  void adam(Parameters parameters, float gradient_scale) const;
  void sgd(Parameters parameters, float gradient_scale) const;

  Context context_;
  OptimizerConfig config_;
  double max_norm_;
};

}  // namespace shardsim::engine
