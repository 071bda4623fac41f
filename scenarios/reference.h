// The same model, unsharded, on LibTorch's own autograd and optimizers. It shares no code with the
// engine or the kernels, and starts each step from the state that was observed.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "scenarios/observation.h"
#include "scenarios/scenario.h"
#include "scenarios/target.h"

namespace shardsim::scenarios {

// Each micro-batch's gradient is computed in fp32, as on a rank. Their mean is taken in fp64.
struct ReferenceGradient {
  std::vector<double> mean;
  std::vector<float>
      mean_magnitude;  // The mean of absolute values, which rounding errors scale with.
};

struct ReferencePass {
  std::vector<std::vector<double>> losses;                  // By rank, then by micro-batch.
  std::vector<std::optional<ReferenceGradient>> gradients;  // Nothing where no rank has one.

  double mean_loss() const;
};

struct Reference {
  const Scenario& scenario;
  int jobs = 1;
  Tick tick;

  ReferencePass train(const models::Weights& weights, int64_t step) const;
  ReferencePass evaluate(const models::Weights& weights, int64_t step, int64_t pass) const;
};

// A run of one parameter's elements, in fp64. Moments that the optimizer lacks are empty.
struct ExactState {
  std::vector<double> weight;
  std::vector<double> first_moment;
  std::vector<double> second_moment;
};

// Applies a clipped gradient, as the update that follows `updates` earlier ones.
void reference_update(const OptimizerConfig& config, int64_t updates, std::span<double> gradient,
                      ExactState& state);

}  // namespace shardsim::scenarios
