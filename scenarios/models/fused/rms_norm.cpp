#include <cmath>
#include <numeric>

#include "scenarios/models/fused/fused.h"
#include "scenarios/models/fused/operator.h"

namespace shardsim::models::fused {
namespace {

// Divides the run by its root mean square, and returns the factor.
float normalise(std::span<float> run, double epsilon) {
  const float squares = std::inner_product(run.begin(), run.end(), run.begin(), 0.0F);
  const auto factor =
      static_cast<float>(1 / std::sqrt(squares / static_cast<double>(run.size()) + epsilon));
  for (float& value : run) value *= factor;
  return factor;
}

at::Tensor slope_of_unnormalised(const at::Tensor& upstream, const at::Tensor& x,
                                 const at::Tensor& weight, double epsilon) {
  const std::vector<float> w = floats_of(weight);
  std::vector<float> values = floats_of(x);
  std::vector<float> slopes = floats_of(upstream);
  for (size_t begin = 0; begin < values.size(); begin += w.size()) {
    const std::span run(&values[begin], w.size());
    const std::span slope(&slopes[begin], w.size());
    const float factor = normalise(run, epsilon);
    for (size_t i = 0; i < w.size(); ++i) slope[i] *= w[i];
    const float along_run = std::inner_product(run.begin(), run.end(), slope.begin(), 0.0F) /
                            static_cast<float>(w.size());
    for (size_t i = 0; i < w.size(); ++i) slope[i] = factor * (slope[i] - along_run * run[i]);
  }
  return shaped_like(x, slopes);
}

// It does not read the weight, so it gathers nothing.
at::Tensor slope_of_weight(const at::Tensor& upstream, const at::Tensor& x,
                           const at::Tensor& weight, double epsilon) {
  std::vector<float> sum(weight.numel());
  std::vector<float> values = floats_of(x);
  const std::vector<float> slopes = floats_of(upstream);
  for (size_t begin = 0; begin < values.size(); begin += sum.size()) {
    normalise({&values[begin], sum.size()}, epsilon);
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += slopes[begin + i] * values[begin + i];
  }
  return shaped_like(weight, sum);
}

at::Tensor apply_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  const std::vector<float> w = floats_of(weight);
  std::vector<float> values = floats_of(x);
  for (size_t begin = 0; begin < values.size(); begin += w.size()) {
    normalise({&values[begin], w.size()}, epsilon);
    for (size_t i = 0; i < w.size(); ++i) values[begin + i] *= w[i];
  }
  const auto backward = [=](const Node& node, const at::Tensor& upstream) {
    variable_list slopes(2);
    if (node.task_should_compute_output(0))
      slopes[0] =
          dispatch<&slope_of_unnormalised>("rms_norm_backward", upstream, x, weight, epsilon);
    if (node.task_should_compute_output(1))
      slopes[1] = slope_of_weight(upstream, x, weight, epsilon);
    return slopes;
  };
  return differentiable(shaped_like(x, values), collect_next_edges(x, weight), backward);
}

}  // namespace

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  return dispatch<&apply_norm>("rms_norm", x, weight, epsilon);
}

}  // namespace shardsim::models::fused
