// The step and the loss of scenarios/models/probe.cpp, and their slopes, on plain numbers.
#pragma once

#include <span>
#include <vector>

namespace shardsim::models::fused {

// Since cos(h + a) = cos h cos a - sin h sin a, all rows share one pass over the parameter.
class ProbeStep {
 public:
  explicit ProbeStep(std::vector<float> parameter);

  void forward(std::span<float> rows) const;
  // From the rows before the step. Turns the slopes of those after it into theirs, and returns the
  // parameter's.
  std::vector<float> backward(std::span<const float> rows, std::span<float> slopes) const;

 private:
  std::vector<float> w_;
  double scale_;
  double on_cos_ = 0;
  double on_sin_ = 0;
  double on_itself_ = 0;
};

// Replaces each row by its slope.
float probe_loss_and_slopes(std::span<float> rows, std::span<const float> targets);

}  // namespace shardsim::models::fused
