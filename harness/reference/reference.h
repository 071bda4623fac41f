// The same model, unsharded, on LibTorch's own optimizers and, but for a probe, its autograd. It
// shares no code with the engine, never recomputes, and starts each step from the observed state.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "harness/observations/observation.h"
#include "harness/reference/gradient_sum.h"
#include "scenarios/job.h"

namespace shardsim::harness {

// By LibTorch's conversions.
float reference_rounding(DType dtype, float value);

// What a pass computes with: the master weights in the parameters' types, and through qwZ. Nothing
// if that is the masters themselves.
std::optional<models::Weights> computing_weights(const Job& job, const models::Weights& masters);

struct ReferencePass {
  std::vector<std::vector<double>> losses;  // By rank, then by micro-batch. A stand-in has none.
  std::vector<std::optional<ReferenceGradient>> gradients;  // Nothing where no rank has one.
  double mean_loss = 0;
};

struct MicroBatch {
  double loss = 0;
  Gradients gradients;
};

// The sums of the gradients that the ranks themselves computed.
ReferencePass sum_shown_gradients(const Job& job, const Observation& observed);

struct Reference {
  using Visit = std::function<void(int rank, int64_t index, const MicroBatch&)>;

  const Job& job;
  int jobs = 1;
  Tick tick;

  // The gradients are times the loss scale.
  ReferencePass train(const models::Weights& weights, double loss_scale) const;
  // The same passes, one at a time and in order, without their sums.
  void visit(const models::Weights& weights, double loss_scale, const Visit& take) const;
  // One of them, and the same with every parameter widened.
  MicroBatch pass(const models::Weights& weights, double loss_scale, int rank, int64_t index) const;
  MicroBatch in_fp32(const models::Weights& weights, double loss_scale, int rank,
                     int64_t index) const;
  ReferencePass evaluate(const models::Weights& weights, int64_t pass) const;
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

// By which a gradient of this norm is multiplied, as torch.nn.utils.clip_grad_norm_ has it.
inline double applied_share(const EngineConfig& config, double norm, double loss_scale) {
  const double limit = config.max_gradient_norm;
  return (limit == 0 ? 1 : std::min(1.0, limit / (norm + 1e-6))) / loss_scale;
}

// Of the step that starts from `progress`.
double reference_learning_rate(const EngineConfig& config, const Progress& progress);
Progress reference_progress(const Job& job, const Progress& before, bool skipped);

// Values that take arithmetic, and how far each may be from this one.
struct BoundedValues {
  std::vector<double> values;
  std::vector<double> bounds;
};

// From the master weights of the model that the module belongs to. The merged bias is that of a
// module with a `lora_bias`.
BoundedValues reference_norms(const models::CausalLmSpec& spec, const models::LmModule& module,
                              const models::Weights& masters);
BoundedValues reference_merged_weight(const models::CausalLmSpec& spec,
                                      const models::LmModule& module,
                                      const models::Weights& masters);
BoundedValues reference_merged_bias(const models::CausalLmSpec& spec,
                                    const models::LmModule& module, const models::Weights& masters);

}  // namespace shardsim::harness
