#include <array>
#include <cmath>
#include <numeric>

#include "kernels/codes.h"
#include "kernels/kernels.h"

namespace shardsim::kernels {
namespace {

float padded(ConstElements tensor, int64_t index, float scale) {
  return index < tensor.numel ? scale * tensor.get(index) : 0;
}

void copy_one(ConstElements source, Elements destination) {
  std::ranges::fill(destination.bytes(), std::byte{0});
  convert(source, destination);
}

void encode(ConstElements shard, float scale, const Encoded<std::byte>& encoded) {
  const int64_t block_numel = encoded.quantizer.block_numel;
  for (int64_t begin = 0; begin < encoded.numel; begin += block_numel) {
    const int64_t end = std::min(begin + block_numel, encoded.numel);
    float largest = 0;
    for (int64_t i = begin; i < end; ++i) {
      const float magnitude = std::abs(padded(shard, i, scale));
      if (magnitude > largest || std::isnan(magnitude)) largest = magnitude;
    }
    const Grid grid(encoded.quantizer, largest);
    encoded.set_step(begin / block_numel, grid.step);
    for (int64_t i = begin; i < end; ++i) encoded.set_code(i, grid.code(padded(shard, i, scale)));
  }
}

class ScalarKernels final : public Kernels {
 public:
  void copy(std::span<const CopyItem> items) const override {
    for (const auto& [source, destination] : items) copy_one(source, destination);
  }

  void pack(std::span<const WireItem<ConstElements>> items, Wire<Elements> wire,
            float scale) const override {
    for (const auto& item : items) {
      for (int64_t row = 0; row < wire.rows; ++row) {
        const ConstElements shard = item.shard(row);
        const Elements cells = wire.at(row, item.column, item.shard_numel);
        for (int64_t i = 0; i < cells.numel; ++i) cells.set(i, padded(shard, i, scale));
      }
    }
  }

  void unpack(Wire<ConstElements> wire, std::span<const WireItem<Elements>> items) const override {
    for (const auto& item : items) {
      for (int64_t row = 0; row < wire.rows; ++row) {
        copy_one(wire.at(row, item.column, item.shard(row).numel), item.shard(row));
      }
    }
  }

  void sum(std::span<const SumItem> items) const override {
    for (const auto& [terms, sum] : items) {
      for (int64_t i = 0; i < sum.numel; ++i) {
        float total = terms[0].get(i);
        for (const ConstElements& term : terms.subspan(1)) total += term.get(i);
        sum.set(i, total);
      }
    }
  }

  void sum_of_squares(std::span<const ConstElements> tensors, double* result) const override {
    std::array<double, norm_lanes> partial{};
    for (const ConstElements& tensor : tensors) {
      for (int64_t i = 0; i < tensor.numel; ++i) {
        const double value = tensor.get(i);
        partial[i % norm_lanes] += value * value;
      }
    }
    *result = std::accumulate(partial.begin(), partial.end(), 0.0);
  }

  void quantize(std::span<const WireItem<ConstElements>> items, Wire<Elements> wire, float scale,
                const Quantizer& quantizer) const override {
    for (const auto& item : items) {
      for (int64_t row = 0; row < wire.rows; ++row) {
        encode(item.shard(row), scale,
               {wire.at(row, item.column, 0).data, item.shard_numel, quantizer});
      }
    }
  }

  void dequantize(std::span<const Wire<ConstElements>> terms,
                  std::span<const WireItem<Elements>> items,
                  const Quantizer& quantizer) const override {
    for (const auto& item : items) {
      for (int64_t i = 0; i < item.tensor.numel; ++i) {
        const int64_t index = i % item.shard_numel;
        float total = 0;
        for (const Wire<ConstElements>& term : terms) {
          const Encoded<const std::byte> encoded{term.at(i / item.shard_numel, item.column, 0).data,
                                                 item.shard_numel, quantizer};
          total +=
              static_cast<float>(encoded.code(index)) * encoded.step(index / quantizer.block_numel);
        }
        item.tensor.set(i, total);
      }
    }
  }

  void adam(std::span<const AdamItem> items, const AdamScalars& scalars) const override {
    for (const AdamItem& item : items) {
      for (int64_t i = 0; i < std::ssize(item.weight); ++i) {
        float& w = item.weight[i];
        float& m = item.first_moment[i];
        float& v = item.second_moment[i];
        const float g = scalars.gradient_scale * item.gradient.get(i) + scalars.l2_decay * w;
        m = scalars.beta1 * m + scalars.one_minus_beta1 * g;
        v = scalars.beta2 * v + scalars.one_minus_beta2 * (g * g);
        const float denominator = std::sqrt(v) / item.sqrt_correction2 + scalars.epsilon;
        w = scalars.weight_scale * w - item.step_size * (m / denominator);
        if (!item.rounded_weight.empty()) item.rounded_weight.set(i, w);
      }
    }
  }

  void sgd(std::span<const SgdItem> items, const SgdScalars& scalars) const override {
    for (const SgdItem& item : items) {
      for (int64_t i = 0; i < std::ssize(item.weight); ++i) {
        float& w = item.weight[i];
        float g = scalars.gradient_scale * item.gradient.get(i) + scalars.l2_decay * w;
        if (item.momentum_buffer != nullptr) {
          float& b = item.momentum_buffer[i];
          b = scalars.momentum * b + item.intake * g;
          g = scalars.nesterov ? g + scalars.momentum * b : b;
        }
        w -= scalars.learning_rate * g;
        if (!item.rounded_weight.empty()) item.rounded_weight.set(i, w);
      }
    }
  }

  void reconcile(ConstElements edited, std::span<float> master) const override {
    for (int64_t i = 0; i < edited.numel; ++i) {
      const float value = edited.get(i);
      const float rounded = round_to(edited.dtype, master[i]);
      if (std::bit_cast<uint32_t>(value) != std::bit_cast<uint32_t>(rounded)) master[i] = value;
    }
  }
};

}  // namespace

const Kernels& scalar() {
  static const ScalarKernels kernels;
  return kernels;
}

}  // namespace shardsim::kernels
