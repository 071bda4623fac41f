#include "scenarios/models/fused/fused.h"
#include "scenarios/models/fused/operator.h"
#include "scenarios/models/fused/probe_arithmetic.h"

namespace shardsim::models::fused {
namespace {

// It reads the parameter again, which is what a probe is for.
std::tuple<at::Tensor, at::Tensor> step_backward(const at::Tensor& upstream, const at::Tensor& h,
                                                 const at::Tensor& parameter) {
  std::vector<float> slopes = floats_of(upstream);
  const std::vector<float> of_w = ProbeStep(floats_of(parameter)).backward(floats_of(h), slopes);
  return {shaped_like(h, slopes), shaped_like(parameter, of_w)};
}

at::Tensor step(const at::Tensor& h, const at::Tensor& parameter) {
  std::vector<float> rows = floats_of(h);
  ProbeStep(floats_of(parameter)).forward(rows);
  const auto backward = [h, w = alias_of(parameter)](const Node& /*node*/,
                                                     const at::Tensor& upstream) {
    auto [of_h, of_w] = dispatch<&step_backward>("probe_step_backward", upstream, h, w);
    return variable_list{std::move(of_h), std::move(of_w)};
  };
  return differentiable(shaped_like(h, rows), collect_next_edges(h, parameter), backward);
}

}  // namespace

at::Tensor probe_step(const at::Tensor& h, const at::Tensor& parameter) {
  return dispatch<&step>("probe_step", h, parameter);
}

at::Tensor probe_loss(const at::Tensor& h, const at::Tensor& target) {
  std::vector<float> slopes = floats_of(h);
  const float loss = probe_loss_and_slopes(slopes, floats_of(target));
  const auto backward = [slopes](const Node& /*node*/, const at::Tensor& upstream) {
    std::vector<float> rows = slopes;
    for (float& row : rows) row *= *upstream.const_data_ptr<float>();
    return variable_list{tensor_of(rows, {std::ssize(rows)}, at::kFloat)};
  };
  return differentiable(tensor_of({&loss, 1}, {}, at::kFloat), collect_next_edges(h), backward);
}

}  // namespace shardsim::models::fused
