// Since cos(h + a) = cos h cos a - sin h sin a, all rows share one pass over the parameter.
#include <cmath>
#include <numbers>

#include "scenarios/models/fused/fused.h"
#include "scenarios/models/fused/operator.h"

namespace shardsim::models::fused {
namespace {

// visit(i, cos, sin) of each multiple of the golden angle, by turning a unit vector.
template <typename Visit>
void for_each_angle(size_t count, const Visit& visit) {
  static const double turn_cos = std::cos(2 * std::numbers::pi * (2 - std::numbers::phi));
  static const double turn_sin = std::sin(2 * std::numbers::pi * (2 - std::numbers::phi));
  double cos = 1;
  double sin = 0;
  for (size_t i = 0; i < count; ++i) {
    visit(i, cos, sin);
    std::tie(cos, sin) =
        std::pair(cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin);
  }
}

struct Projections {
  explicit Projections(std::span<const float> w)
      : scale(1 / std::sqrt(static_cast<double>(std::max<size_t>(w.size(), 1)))) {
    for_each_angle(w.size(), [&](size_t i, double cos, double sin) {
      const double scaled = scale * w[i];
      on_cos += scaled * cos;
      on_sin += scaled * sin;
      on_itself += scaled * scaled;
    });
  }

  double scale;
  double on_cos = 0;
  double on_sin = 0;
  double on_itself = 0;
};

std::tuple<at::Tensor, at::Tensor> step_backward(const at::Tensor& upstream, const at::Tensor& h,
                                                 const at::Tensor& parameter) {
  std::vector<float> w = floats_of(parameter);
  std::vector<float> rows = floats_of(h);
  const std::vector<float> slopes = floats_of(upstream);
  const Projections of_w(w);
  double along_cos = 0;
  double along_sin = 0;
  double along_w = 0;
  for (size_t row = 0; row < rows.size(); ++row) {
    const double cos = std::cos(double{rows[row]});
    const double sin = std::sin(double{rows[row]});
    along_cos += slopes[row] * cos;
    along_sin -= slopes[row] * sin;
    along_w += slopes[row] * of_w.scale;
    rows[row] = static_cast<float>(slopes[row] * (1 - sin * of_w.on_cos - cos * of_w.on_sin));
  }
  for_each_angle(w.size(), [&](size_t i, double cos, double sin) {
    w[i] = static_cast<float>(of_w.scale * (along_cos * cos + along_sin * sin + along_w * w[i]));
  });
  return {shaped_like(h, rows), shaped_like(parameter, w)};
}

struct ProbeStep : torch::autograd::Function<ProbeStep> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& h,
                            const at::Tensor& parameter) {
    context->save_for_backward({h, parameter});
    const Projections of_w(floats_of(parameter));
    std::vector<float> rows = floats_of(h);
    for (float& row : rows) {
      const double before = row;
      row = static_cast<float>(before + std::cos(before) * of_w.on_cos -
                               std::sin(before) * of_w.on_sin + of_w.on_itself / 2);
    }
    return shaped_like(h, rows);
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    const variable_list saved = context->get_saved_variables();
    auto [of_h, of_parameter] =
        dispatch<&step_backward>("probe_step_backward", upstream[0], saved[0], saved[1]);
    return {std::move(of_h), std::move(of_parameter)};
  }
};

at::Tensor step(const at::Tensor& h, const at::Tensor& parameter) {
  return ProbeStep::apply(h, parameter);
}

struct ProbeLoss : torch::autograd::Function<ProbeLoss> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& h,
                            const at::Tensor& target) {
    std::vector<float> rows = floats_of(h);
    const std::vector<float> targets = floats_of(target);
    const auto count = static_cast<double>(rows.size());
    double sum = 0;
    for (size_t row = 0; row < rows.size(); ++row) {
      const double miss = double{rows[row]} - targets[row];
      sum += std::log1p(miss * miss);
      rows[row] = static_cast<float>(2 * miss / (1 + miss * miss) / count);
    }
    context->save_for_backward({shaped_like(h, rows)});
    return tensor_of(std::array{static_cast<float>(sum / count)}, {}, at::kFloat);
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    const at::Tensor slopes = context->get_saved_variables()[0];
    std::vector<float> rows = floats_of(slopes);
    for (float& row : rows) row *= *upstream[0].const_data_ptr<float>();
    return {shaped_like(slopes, rows), {}};
  }
};

}  // namespace

at::Tensor probe_step(const at::Tensor& h, const at::Tensor& parameter) {
  return dispatch<&step>("probe_step", h, parameter);
}

at::Tensor probe_loss(const at::Tensor& h, const at::Tensor& target) {
  return ProbeLoss::apply(h, target);
}

}  // namespace shardsim::models::fused
