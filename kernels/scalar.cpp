#include <array>
#include <cmath>
#include <numeric>

#include "kernels/kernels.h"

namespace shardsim::kernels {
namespace {

template <typename Element, typename Item>
Element& cell(const Wire<Element>& wire, const Item& item, int64_t index) {
  const int64_t row = index / item.shard_numel;
  return wire.data[row * wire.row_numel + item.column + index % item.shard_numel];
}

class ScalarKernels final : public Kernels {
 public:
  void copy(std::span<const CopyItem> items) const override {
    for (const auto& [source, destination] : items) {
      for (size_t i = 0; i < destination.size(); ++i) {
        destination[i] = i < source.size() ? source[i] : 0;
      }
    }
  }

  void pack(std::span<const WireItem<const float>> items, Wire<float> wire,
            float scale) const override {
    for (const auto& item : items) {
      for (int64_t i = 0; i < wire.rows * item.shard_numel; ++i) {
        cell(wire, item, i) = i < std::ssize(item.tensor) ? scale * item.tensor[i] : 0;
      }
    }
  }

  void unpack(Wire<const float> wire, std::span<const WireItem<float>> items) const override {
    for (const auto& item : items) {
      for (int64_t i = 0; i < std::ssize(item.tensor); ++i) item.tensor[i] = cell(wire, item, i);
    }
  }

  void sum(std::span<const SumItem> items) const override {
    for (const auto& [terms, sum] : items) {
      for (size_t i = 0; i < sum.size(); ++i) {
        float total = terms[0][i];
        for (const float* term : terms.subspan(1)) total += term[i];
        sum[i] = total;
      }
    }
  }

  void sum_of_squares(std::span<const std::span<const float>> tensors,
                      double* result) const override {
    std::array<double, norm_lanes> partial{};
    for (const auto tensor : tensors) {
      for (size_t i = 0; i < tensor.size(); ++i) {
        partial[i % norm_lanes] += double{tensor[i]} * double{tensor[i]};
      }
    }
    *result = std::accumulate(partial.begin(), partial.end(), 0.0);
  }

  void adam(std::span<const AdamItem> items, const AdamScalars& scalars) const override {
    for (const AdamItem& item : items) {
      for (size_t i = 0; i < item.weight.size(); ++i) {
        float& w = item.weight[i];
        float& m = item.first_moment[i];
        float& v = item.second_moment[i];
        const float g = scalars.gradient_scale * item.gradient[i] + scalars.l2_decay * w;
        m = scalars.beta1 * m + scalars.one_minus_beta1 * g;
        v = scalars.beta2 * v + scalars.one_minus_beta2 * (g * g);
        const float denominator = std::sqrt(v) / item.sqrt_correction2 + scalars.epsilon;
        w = scalars.weight_scale * w - item.step_size * (m / denominator);
      }
    }
  }

  void sgd(std::span<const SgdItem> items, const SgdScalars& scalars) const override {
    for (const SgdItem& item : items) {
      for (size_t i = 0; i < item.weight.size(); ++i) {
        float& w = item.weight[i];
        float g = scalars.gradient_scale * item.gradient[i] + scalars.l2_decay * w;
        if (item.momentum_buffer != nullptr) {
          float& b = item.momentum_buffer[i];
          b = scalars.momentum * b + item.intake * g;
          g = scalars.nesterov ? g + scalars.momentum * b : b;
        }
        w -= scalars.learning_rate * g;
      }
    }
  }
};

}  // namespace

const Kernels& scalar() {
  static const ScalarKernels kernels;
  return kernels;
}

}  // namespace shardsim::kernels
