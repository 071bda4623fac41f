// Highway compiles this file once for each instruction set, by including it again, and picks one
// version at run time.
#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardsim::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Calls body(tag, index) on whole vectors, then on single lanes, so each formula is written once.
template <typename Body>
HWY_INLINE void for_each_vector(size_t count, const Body& body) {
  const hn::ScalableTag<float> whole;
  const size_t lanes = hn::Lanes(whole);
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) body(whole, i);
  for (; i < count; ++i) body(hn::CappedTag<float, 1>(), i);
}

// scalar * data[0..lanes)
template <typename Tag>
HWY_INLINE hn::Vec<Tag> scaled(Tag d, float scalar, const float* data) {
  return hn::Mul(hn::Set(d, scalar), hn::LoadU(d, data));
}

HWY_INLINE void copy_floats(const float* source, float* destination, size_t count) {
  for_each_vector(count, [=](auto d, size_t i) HWY_ATTR {
    hn::StoreU(hn::LoadU(d, source + i), d, destination + i);
  });
}

HWY_INLINE void zero_floats(float* destination, size_t count) {
  for_each_vector(count,
                  [=](auto d, size_t i) HWY_ATTR { hn::StoreU(hn::Zero(d), d, destination + i); });
}

void copy(std::span<const CopyItem> items) {
  for (const auto& [source, destination] : items) {
    copy_floats(source.data(), destination.data(), source.size());
    zero_floats(destination.data() + source.size(), destination.size() - source.size());
  }
}

void pack(std::span<const WireItem<const float>> items, Wire<float> wire, float scale) {
  for (const auto& item : items) {
    std::span<const float> rest = item.tensor;
    const size_t width = item.shard_numel;
    if (width == 0) continue;
    for (int64_t row = 0; row < wire.rows; ++row) {
      float* cells = wire.data + row * wire.row_numel + item.column;
      // At thousands of ranks most shards are one element, and a loop would cost more than it.
      if (width == 1) {
        *cells = row < std::ssize(rest) ? scale * rest[row] : 0;
        continue;
      }
      const size_t real = std::min(width, rest.size());
      for_each_vector(real, [=](auto d, size_t i) HWY_ATTR {
        hn::StoreU(scaled(d, scale, rest.data() + i), d, cells + i);
      });
      zero_floats(cells + real, width - real);
      rest = rest.subspan(real);
    }
  }
}

void unpack(Wire<const float> wire, std::span<const WireItem<float>> items) {
  for (const auto& item : items) {
    std::span<float> rest = item.tensor;
    for (int64_t row = 0; !rest.empty(); ++row) {
      const size_t real = std::min<size_t>(item.shard_numel, rest.size());
      copy_floats(wire.data + row * wire.row_numel + item.column, rest.data(), real);
      rest = rest.subspan(real);
    }
  }
}

void sum(std::span<const SumItem> items) {
  for (const SumItem item : items) {
    for_each_vector(item.sum.size(), [=](auto d, size_t i) HWY_ATTR {
      auto total = hn::LoadU(d, item.terms[0] + i);
      for (const float* term : item.terms.subspan(1))
        total = hn::Add(total, hn::LoadU(d, term + i));
      hn::StoreU(total, d, item.sum.data() + i);
    });
  }
}

void sum_of_squares(std::span<const std::span<const float>> tensors, double* result) {
  std::array<double, norm_lanes> partial{};
  for (const auto tensor : tensors) {
    size_t i = 0;
#if HWY_HAVE_FLOAT64
    const hn::CappedTag<double, norm_lanes> wide;
    const hn::Rebind<float, decltype(wide)> narrow;
    for (; i + norm_lanes <= tensor.size(); i += norm_lanes) {
      for (size_t lane = 0; lane < norm_lanes; lane += hn::Lanes(wide)) {
        const auto value = hn::PromoteTo(wide, hn::LoadU(narrow, &tensor[i + lane]));
        const auto total = hn::Add(hn::LoadU(wide, &partial[lane]), hn::Mul(value, value));
        hn::StoreU(total, wide, &partial[lane]);
      }
    }
#endif
    for (; i < tensor.size(); ++i) partial[i % norm_lanes] += double{tensor[i]} * double{tensor[i]};
  }
  *result = std::accumulate(partial.begin(), partial.end(), 0.0);
}

void adam(std::span<const AdamItem> items, AdamScalars s) {
  for (const AdamItem item : items) {
    for_each_vector(item.weight.size(), [=](auto d, size_t i) HWY_ATTR {
      float* w = item.weight.data() + i;
      const auto g =
          hn::Add(scaled(d, s.gradient_scale, item.gradient + i), scaled(d, s.l2_decay, w));
      const auto m = hn::Add(scaled(d, s.beta1, item.first_moment + i),
                             hn::Mul(hn::Set(d, s.one_minus_beta1), g));
      const auto v = hn::Add(scaled(d, s.beta2, item.second_moment + i),
                             hn::Mul(hn::Set(d, s.one_minus_beta2), hn::Mul(g, g)));
      const auto denominator =
          hn::Add(hn::Div(hn::Sqrt(v), hn::Set(d, item.sqrt_correction2)), hn::Set(d, s.epsilon));
      const auto step = hn::Mul(hn::Set(d, item.step_size), hn::Div(m, denominator));
      hn::StoreU(hn::Sub(scaled(d, s.weight_scale, w), step), d, w);
      hn::StoreU(m, d, item.first_moment + i);
      hn::StoreU(v, d, item.second_moment + i);
    });
  }
}

void sgd(std::span<const SgdItem> items, SgdScalars s) {
  for (const SgdItem item : items) {
    for_each_vector(item.weight.size(), [=](auto d, size_t i) HWY_ATTR {
      float* w = item.weight.data() + i;
      auto g = hn::Add(scaled(d, s.gradient_scale, item.gradient + i), scaled(d, s.l2_decay, w));
      if (item.momentum_buffer != nullptr) {
        const auto b = hn::Add(scaled(d, s.momentum, item.momentum_buffer + i),
                               hn::Mul(hn::Set(d, item.intake), g));
        hn::StoreU(b, d, item.momentum_buffer + i);
        g = s.nesterov ? hn::Add(g, hn::Mul(hn::Set(d, s.momentum), b)) : b;
      }
      hn::StoreU(hn::Sub(hn::LoadU(d, w), hn::Mul(hn::Set(d, s.learning_rate), g)), d, w);
    });
  }
}

}  // namespace
}  // namespace shardsim::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardsim::kernels {
namespace {

HWY_EXPORT(copy);
HWY_EXPORT(pack);
HWY_EXPORT(unpack);
HWY_EXPORT(sum);
HWY_EXPORT(sum_of_squares);
HWY_EXPORT(adam);
HWY_EXPORT(sgd);

class VectorKernels final : public Kernels {
 public:
  void copy(std::span<const CopyItem> items) const override { HWY_DYNAMIC_DISPATCH(copy)(items); }
  void pack(std::span<const WireItem<const float>> items, Wire<float> wire,
            float scale) const override {
    HWY_DYNAMIC_DISPATCH(pack)(items, wire, scale);
  }
  void unpack(Wire<const float> wire, std::span<const WireItem<float>> items) const override {
    HWY_DYNAMIC_DISPATCH(unpack)(wire, items);
  }
  void sum(std::span<const SumItem> items) const override { HWY_DYNAMIC_DISPATCH(sum)(items); }
  void sum_of_squares(std::span<const std::span<const float>> tensors,
                      double* result) const override {
    HWY_DYNAMIC_DISPATCH(sum_of_squares)(tensors, result);
  }
  void adam(std::span<const AdamItem> items, const AdamScalars& scalars) const override {
    HWY_DYNAMIC_DISPATCH(adam)(items, scalars);
  }
  void sgd(std::span<const SgdItem> items, const SgdScalars& scalars) const override {
    HWY_DYNAMIC_DISPATCH(sgd)(items, scalars);
  }
};

}  // namespace

const Kernels& cpu() {
  static const VectorKernels kernels;
  return kernels;
}

}  // namespace shardsim::kernels
#endif
