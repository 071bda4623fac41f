#pragma once

#include <optional>

#include "scenarios/models/fused/probe_arithmetic.h"
#include "scenarios/models/model_spec.h"

namespace shardsim::models {

// Passes of a probe that all have the same weights, without LibTorch. They give the bits that
// autograd gives with the fused operators. Threads may share it.
class ProbePasses {
 public:
  struct Result {
    double loss = 0;
    // By parameter. Nothing for one that is frozen or unused.
    std::vector<std::optional<std::vector<float>>> gradients;
  };

  // The spec is borrowed.
  ProbePasses(const ProbeSpec& spec, const Weights& weights);

  // The gradients are those of the loss times `scale`. Without one, there are none.
  Result compute(const Batch& batch, std::optional<float> scale) const;

 private:
  const ProbeSpec& spec_;
  std::vector<fused::ProbeStep> steps_;  // By parameter.
};

}  // namespace shardsim::models
