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

#include "kernels/cpu/lanes-inl.h"
#include "kernels/cpu/quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardsim::kernels::HWY_NAMESPACE {
namespace {

// scalar * data[0..lanes)
template <typename Tag>
HWY_INLINE hn::Vec<Tag> scaled(Tag d, float scalar, const float* data) {
  return hn::Mul(hn::Set(d, scalar), hn::LoadU(d, data));
}

void copy(std::span<const CopyItem> items) {
  for (const CopyItem item : items) {
    if (item.source.dtype == item.destination.dtype) {
      std::ranges::copy(item.source.bytes(), item.destination.data);
    } else {
      for_each_vector(item.source.numel, [=](auto d, int64_t i) HWY_ATTR {
        store(load(d, item.source, i), d, item.destination, i);
      });
    }
    std::ranges::fill(item.destination.slice(item.source.numel, item.destination.numel).bytes(),
                      std::byte{0});
  }
}

void pack(std::span<const WireItem<ConstElements>> items, Wire<Elements> wire, float scale) {
  const int64_t row_numel = wire.cells.numel / wire.rows;
  for (const auto item : items) {
    // At thousands of ranks most shards are one element, and a loop would cost more than it.
    if (item.shard_numel == 1) {
      for (int64_t row = 0; row < wire.rows; ++row) {
        wire.cells.set(row * row_numel + item.column,
                       row < item.tensor.numel ? scale * item.tensor.get(row) : 0);
      }
      continue;
    }
    for (int64_t row = 0; row < wire.rows; ++row) {
      const ConstElements shard = item.shard(row);
      const Elements cells = wire.cells.slice(row * row_numel + item.column, item.shard_numel);
      for_each_vector(shard.numel, [=](auto d, int64_t i) HWY_ATTR {
        store(hn::Mul(hn::Set(d, scale), load(d, shard, i)), d, cells, i);
      });
      std::ranges::fill(cells.slice(shard.numel, cells.numel).bytes(), std::byte{0});
    }
  }
}

// Two moves of a fixed size cover a short run, which is faster than a call of memcpy.
HWY_INLINE void copy_bytes(const std::byte* from, std::byte* to, size_t count) {
  const auto both_ends = [=](size_t size) {
    std::memcpy(to, from, size);
    std::memcpy(to + count - size, from + count - size, size);
  };
  if (count >= 4 && count <= 8) {
    both_ends(4);
  } else if (count == 2 || count == 3) {
    both_ends(2);
  } else {
    std::memcpy(to, from, count);
  }
}

void unpack(Wire<ConstElements> wire, std::span<const WireItem<Elements>> items) {
  const int64_t size = element_bytes(wire.cells.dtype);
  const int64_t row_bytes = wire.cells.numel / wire.rows * size;
  for (const auto item : items) {
    std::span<std::byte> rest = item.tensor.bytes();
    for (int64_t at = item.column * size; !rest.empty(); at += row_bytes) {
      const size_t real = std::min<size_t>(item.shard_numel * size, rest.size());
      copy_bytes(wire.cells.data + at, rest.data(), real);
      rest = rest.subspan(real);
    }
  }
}

void sum(std::span<const SumItem> items) {
  for (const SumItem item : items) {
    for_each_vector(item.sum.numel, [=](auto d, int64_t i) HWY_ATTR {
      auto total = load(d, item.terms[0], i);
      for (const ConstElements& term : item.terms.subspan(1)) {
        total = hn::Add(total, load(d, term, i));
      }
      store(total, d, item.sum, i);
    });
  }
}

void sum_of_squares(std::span<const ConstElements> tensors, double* result) {
  std::array<double, norm_lanes> partial{};
  for (const ConstElements tensor : tensors) {
    int64_t i = 0;
#if HWY_HAVE_FLOAT64
    const hn::CappedTag<double, norm_lanes> wide;
    const hn::Rebind<float, decltype(wide)> single;
    const auto lanes = static_cast<int64_t>(hn::Lanes(wide));
    for (; i + norm_lanes <= tensor.numel; i += norm_lanes) {
      for (int64_t lane = 0; lane < norm_lanes; lane += lanes) {
        const auto value = hn::PromoteTo(wide, load(single, tensor, i + lane));
        const auto total = hn::Add(hn::LoadU(wide, &partial[lane]), hn::Mul(value, value));
        hn::StoreU(total, wide, &partial[lane]);
      }
    }
#endif
    for (; i < tensor.numel; ++i) {
      const double value = tensor.get(i);
      partial[i % norm_lanes] += value * value;
    }
  }
  *result = std::accumulate(partial.begin(), partial.end(), 0.0);
}

template <typename Tag, typename Item>
HWY_INLINE void store_weight(hn::Vec<Tag> weight, Tag d, const Item& item, int64_t i) {
  hn::StoreU(weight, d, item.weight.data() + i);
  if (!item.rounded_weight.empty()) store(weight, d, item.rounded_weight, i);
}

void adam(std::span<const AdamItem> items, AdamScalars s) {
  for (const AdamItem& item : items) {
    for_each_vector(std::ssize(item.weight), [=](auto d, int64_t i) HWY_ATTR {
      const float* w = item.weight.data() + i;
      const auto g = hn::Add(hn::Mul(hn::Set(d, s.gradient_scale), load(d, item.gradient, i)),
                             scaled(d, s.l2_decay, w));
      const auto m = hn::Add(scaled(d, s.beta1, item.first_moment + i),
                             hn::Mul(hn::Set(d, s.one_minus_beta1), g));
      const auto v = hn::Add(scaled(d, s.beta2, item.second_moment + i),
                             hn::Mul(hn::Set(d, s.one_minus_beta2), hn::Mul(g, g)));
      const auto denominator =
          hn::Add(hn::Div(hn::Sqrt(v), hn::Set(d, item.sqrt_correction2)), hn::Set(d, s.epsilon));
      const auto step = hn::Mul(hn::Set(d, item.step_size), hn::Div(m, denominator));
      store_weight(hn::Sub(scaled(d, s.weight_scale, w), step), d, item, i);
      hn::StoreU(m, d, item.first_moment + i);
      hn::StoreU(v, d, item.second_moment + i);
    });
  }
}

void sgd(std::span<const SgdItem> items, SgdScalars s) {
  for (const SgdItem& item : items) {
    for_each_vector(std::ssize(item.weight), [=](auto d, int64_t i) HWY_ATTR {
      const float* w = item.weight.data() + i;
      auto g = hn::Add(hn::Mul(hn::Set(d, s.gradient_scale), load(d, item.gradient, i)),
                       scaled(d, s.l2_decay, w));
      if (item.momentum_buffer != nullptr) {
        const auto b = hn::Add(scaled(d, s.momentum, item.momentum_buffer + i),
                               hn::Mul(hn::Set(d, item.intake), g));
        hn::StoreU(b, d, item.momentum_buffer + i);
        g = s.nesterov ? hn::Add(g, hn::Mul(hn::Set(d, s.momentum), b)) : b;
      }
      store_weight(hn::Sub(hn::LoadU(d, w), hn::Mul(hn::Set(d, s.learning_rate), g)), d, item, i);
    });
  }
}

void reconcile(ConstElements edited, std::span<float> master) {
  for_each_vector(edited.numel, [=](auto d, int64_t i) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> di;
    const auto exact = hn::LoadU(d, &master[i]);
    const auto rounded =
        edited.dtype == DType::f32 ? exact : widen(d, edited.dtype, narrow(d, edited.dtype, exact));
    const auto value = load(d, edited, i);
    const auto same = hn::Eq(hn::BitCast(di, value), hn::BitCast(di, rounded));
    hn::StoreU(hn::IfThenElse(hn::RebindMask(d, same), exact, value), d, &master[i]);
  });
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
HWY_EXPORT(quantize);
HWY_EXPORT(dequantize);
HWY_EXPORT(adam);
HWY_EXPORT(sgd);
HWY_EXPORT(reconcile);

class VectorKernels final : public Kernels {
 public:
  void copy(std::span<const CopyItem> items) const override { HWY_DYNAMIC_DISPATCH(copy)(items); }
  void pack(std::span<const WireItem<ConstElements>> items, Wire<Elements> wire,
            float scale) const override {
    HWY_DYNAMIC_DISPATCH(pack)(items, wire, scale);
  }
  void unpack(Wire<ConstElements> wire, std::span<const WireItem<Elements>> items) const override {
    HWY_DYNAMIC_DISPATCH(unpack)(wire, items);
  }
  void sum(std::span<const SumItem> items) const override { HWY_DYNAMIC_DISPATCH(sum)(items); }
  void sum_of_squares(std::span<const ConstElements> tensors, double* result) const override {
    HWY_DYNAMIC_DISPATCH(sum_of_squares)(tensors, result);
  }
  void quantize(std::span<const WireItem<ConstElements>> items, Wire<Elements> wire, float scale,
                const Quantizer& quantizer) const override {
    HWY_DYNAMIC_DISPATCH(quantize)(items, wire, scale, quantizer);
  }
  void dequantize(std::span<const Wire<ConstElements>> terms,
                  std::span<const WireItem<Elements>> items,
                  const Quantizer& quantizer) const override {
    HWY_DYNAMIC_DISPATCH(dequantize)(terms, items, quantizer);
  }
  void adam(std::span<const AdamItem> items, const AdamScalars& scalars) const override {
    HWY_DYNAMIC_DISPATCH(adam)(items, scalars);
  }
  void sgd(std::span<const SgdItem> items, const SgdScalars& scalars) const override {
    HWY_DYNAMIC_DISPATCH(sgd)(items, scalars);
  }
  void reconcile(ConstElements edited, std::span<float> master) const override {
    HWY_DYNAMIC_DISPATCH(reconcile)(edited, master);
  }
};

}  // namespace

const Kernels& cpu() {
  static const VectorKernels kernels;
  return kernels;
}

}  // namespace shardsim::kernels
#endif
