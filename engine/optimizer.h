#pragma once

#include "engine/parameter.h"

namespace shardsim::engine {

// The end of a step: the ranks agree on its totals, and each updates its own shards.
class Optimizer {
 public:
  struct Totals {
    double mean_loss = 0;
    double gradient_norm = 0;  // Times the loss scale.
  };

  struct Step {
    double gradient_norm = 0;  // Without the loss scale.
    double loss_scale = 1;
    double learning_rate = 0;
  };

  explicit Optimizer(const Context& context)
      : context_(context), config_(context.config.optimizer) {}

  // Collective. Afterwards `used` says whether any rank used the parameter.
  Totals agree(Parameters parameters, double local_loss) const;
  // Unscales, clips and applies the gradients of the parameters that were used, and leaves the
  // rest alone.
  void update(Parameters parameters, const Step& step) const;

 private:
  void create_state(Parameter& parameter) const;
  void adam(Parameters parameters, float gradient_scale, double learning_rate) const;
  void sgd(Parameters parameters, float gradient_scale, double learning_rate) const;

  Context context_;
  OptimizerConfig config_;
};

}  // namespace shardsim::engine
