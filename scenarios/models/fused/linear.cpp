#include "scenarios/models/fused/fused.h"
#include "scenarios/models/fused/operator.h"

namespace shardsim::models::fused {
namespace {

struct Matrix {
  static Matrix of(const at::Tensor& tensor) {
    return {floats_of(tensor), tensor.size(0), tensor.size(1)};
  }

  std::span<const float> row(int64_t index) const {
    return std::span(values).subspan(index * columns, columns);
  }

  Matrix transposed() const {
    Matrix result{std::vector<float>(values.size()), columns, rows};
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) result.values[j * rows + i] = values[i * columns + j];
    }
    return result;
  }

  std::vector<float> times(const Matrix& right) const {
    std::vector<float> product(rows * right.columns);
    for (int64_t i = 0; i < rows; ++i) {
      const auto sum = std::span(product).subspan(i * right.columns, right.columns);
      for (int64_t j = 0; j < columns; ++j) add_scaled(row(i)[j], right.row(j), sum);
    }
    return product;
  }

  std::vector<float> values;
  int64_t rows = 0;
  int64_t columns = 0;
};

at::Tensor slope_of_input(const at::Tensor& upstream, const at::Tensor& weight) {
  return tensor_of(Matrix::of(upstream).times(Matrix::of(weight)),
                   {upstream.size(0), weight.size(1)}, upstream.scalar_type());
}

at::Tensor apply(const at::Tensor& x, const at::Tensor& weight) {
  const auto backward = [x = weight.requires_grad() ? x : at::Tensor(), weight = alias_of(weight)](
                            const Node& node, const at::Tensor& upstream) {
    variable_list slopes(2);
    if (node.task_should_compute_output(0))
      slopes[0] = dispatch<&slope_of_input>("linear_backward", upstream, weight);
    if (node.task_should_compute_output(1))
      slopes[1] = shaped_like(weight, Matrix::of(upstream).transposed().times(Matrix::of(x)));
    return slopes;
  };
  return differentiable(tensor_of(Matrix::of(x).times(Matrix::of(weight).transposed()),
                                  {x.size(0), weight.size(0)}, x.scalar_type()),
                        collect_next_edges(x, weight), backward);
}

}  // namespace

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight) {
  return dispatch<&apply>("linear", x, weight);
}

}  // namespace shardsim::models::fused
