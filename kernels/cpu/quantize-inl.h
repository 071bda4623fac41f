// The quantizer's two kernels. The guard toggles, as in lanes-inl.h.
#if defined(SHARDSIM_KERNELS_CPU_QUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDSIM_KERNELS_CPU_QUANTIZE_INL_H
#undef SHARDSIM_KERNELS_CPU_QUANTIZE_INL_H
#else
#define SHARDSIM_KERNELS_CPU_QUANTIZE_INL_H
#endif

#include <hwy/cache_control.h>

#include <array>

#include "kernels/codes.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardsim::kernels::HWY_NAMESPACE {

// 4-bit codes pass through a buffer of this many, a byte each. Even.
inline constexpr int64_t run_numel = 256;
// A block is read in one burst, and the processor's own prefetching rests while it is encoded.
inline constexpr int64_t prefetch_numel = 1024;
// A shard of so many does not stay in a core's cache. Stores that go past it need not read it
// first.
inline constexpr int64_t streamed_numel = 1 << 22;

// Compares bits, among which NaN is the largest; a floating-point maximum would swallow it.
HWY_INLINE float largest_magnitude(const ConstElements values, float scale) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int32_t largest = 0;
  int64_t i = 0;
  if (values.numel >= lanes) {
    auto each = hn::Zero(di);
    for (; i + lanes <= values.numel; i += lanes) {
      each = hn::Max(each, hn::BitCast(di, hn::Abs(load(d, values, i))));
    }
    largest = hn::GetLane(hn::MaxOfLanes(di, each));
  }
  for (; i < values.numel; ++i) {
    largest = std::max(largest, std::bit_cast<int32_t>(std::abs(values.get(i))));
  }
  return std::abs(scale * std::bit_cast<float>(largest));
}

// Two bytes of one code each into one of two, and back, on 16-bit lanes.
inline void join_halves(const int8_t* codes, std::byte* joined, int64_t pairs) {
  for_each_vector(pairs, [=](auto d, int64_t i) HWY_ATTR {
    const hn::Rebind<int16_t, decltype(d)> d16;
    const hn::Rebind<uint8_t, decltype(d)> d8;
    const auto pair = hn::LoadU(d16, reinterpret_cast<const int16_t*>(codes) + i);
    const auto both = hn::Or(hn::And(hn::ShiftLeft<4>(pair), hn::Set(d16, 0xf0)),
                             hn::And(hn::ShiftRight<8>(pair), hn::Set(d16, 0x0f)));
    hn::StoreU(hn::DemoteTo(d8, both), d8, reinterpret_cast<uint8_t*>(joined) + i);
  });
}

// Leaves each code in the upper half of its byte, where its sign is in place.
inline void split_halves(const std::byte* joined, int8_t* codes, int64_t pairs) {
  for_each_vector(pairs, [=](auto d, int64_t i) HWY_ATTR {
    const hn::Rebind<int16_t, decltype(d)> d16;
    const auto both = hn::PromoteTo(d16, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(),
                                                   reinterpret_cast<const uint8_t*>(joined) + i));
    hn::StoreU(hn::Or(hn::And(both, hn::Set(d16, 0xf0)), hn::ShiftLeft<12>(both)), d16,
               reinterpret_cast<int16_t*>(codes) + i);
  });
}

// Writes the codes of `count` elements from index `begin` on.
HWY_INLINE void encode_run(const ConstElements shard, int64_t begin, int64_t count, float scale,
                           const Grid grid, const Encoded<std::byte>& encoded) {
  const ConstElements values = shard.slice(begin, count);
  const std::byte* ahead =
      shard.slice(std::min(begin + prefetch_numel, shard.numel - count), count).data;
  const int64_t stride = element_bytes(shard.dtype);
  alignas(64) std::array<int8_t, run_numel> buffer;
  const bool halves = encoded.quantizer.bits == 4;
  int8_t* codes = halves ? buffer.data() : reinterpret_cast<int8_t*>(encoded.codes) + begin;
  for_each_vector(values.numel, [=](auto d, int64_t i) HWY_ATTR {
    hwy::Prefetch(ahead + i * stride);
    const hn::Rebind<uint8_t, decltype(d)> d8;
    const auto x = hn::Mul(hn::Mul(hn::Set(d, scale), load(d, values, i)), hn::Set(d, grid.scale));
    const auto clamped = hn::Clamp(x, hn::Set(d, -grid.limit), hn::Set(d, grid.limit - 1));
    // Floats of this size are one apart, so the sum is rounded and its lowest byte is the code.
    const auto sum = hn::Add(clamped, hn::Set(d, 0x1.8p23F));
    hn::StoreU(hn::TruncateTo(d8, hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), sum)), d8,
               reinterpret_cast<uint8_t*>(codes) + i);
  });
  if (!halves) return;
  join_halves(codes, encoded.codes + begin / 2, values.numel / 2);
  if (values.numel % 2 != 0) encoded.set_code(begin + values.numel - 1, codes[values.numel - 1]);
}

// A block's scale is the end of a long chain of steps, so it is started one block ahead.
inline void encode(const ConstElements shard, float scale, const Encoded<std::byte> encoded) {
  const Quantizer quantizer = encoded.quantizer;
  const auto grid_at = [&](int64_t begin) HWY_ATTR {
    return Grid(quantizer, largest_magnitude(shard.slice(begin, quantizer.block_numel), scale));
  };
  Grid next = grid_at(0);
  for (int64_t block = 0, begin = 0; begin < encoded.numel;
       ++block, begin += quantizer.block_numel) {
    const Grid grid = next;
    const int64_t end = std::min(begin + quantizer.block_numel, encoded.numel);
    if (end < encoded.numel) next = grid_at(end);
    encoded.set_step(block, grid.step);
    const int64_t count = shard.slice(begin, std::isnan(grid.step) ? 0 : end - begin).numel;
    if (count < end - begin) {
      std::fill(encoded.codes + quantizer.code_bytes(begin),
                encoded.codes + quantizer.code_bytes(end), std::byte{0});
    }
    for (int64_t i = 0; i < count; i += run_numel) {
      encode_run(shard, begin + i, std::min(run_numel, count - i), scale, grid, encoded);
    }
  }
}

inline void quantize(std::span<const WireItem<ConstElements>> items, Wire<Elements> wire,
                     float scale, Quantizer quantizer) {
  const int64_t row_bytes = wire.cells.numel / wire.rows;
  for (const auto& item : items) {
    for (int64_t row = 0; row < wire.rows; ++row) {
      encode(item.shard(row), scale,
             {wire.cells.data + row * row_bytes + item.column, item.shard_numel, quantizer});
    }
  }
}

// take(tag, index, values) of `count` decoded values of one block.
template <typename Take>
HWY_INLINE void decode_run(const Encoded<const std::byte>& encoded, int64_t block, int64_t begin,
                           int64_t count, const Take& take) {
  const float step = encoded.step(block);
  // At thousands of ranks most shards are one element, and a loop would cost more than it.
  if (count == 1) {
    const hn::CappedTag<float, 1> d;
    return take(d, 0, hn::Set(d, static_cast<float>(encoded.code(begin)) * step));
  }
  alignas(64) std::array<int8_t, run_numel> buffer;
  const bool halves = encoded.quantizer.bits == 4;
  if (halves) split_halves(encoded.codes + begin / 2, buffer.data(), (count + 1) / 2);
  const int8_t* codes =
      halves ? buffer.data() : reinterpret_cast<const int8_t*>(encoded.codes) + begin;
  as_constant(halves, [&](auto is_shifted) HWY_ATTR {
    for_each_vector(count, [=](auto d, int64_t i) HWY_ATTR {
      const hn::RebindToSigned<decltype(d)> di;
      auto code = hn::PromoteTo(di, hn::LoadU(hn::Rebind<int8_t, decltype(d)>(), codes + i));
      if (is_shifted) code = hn::ShiftRight<4>(code);
      take(d, i, hn::Mul(hn::ConvertTo(d, code), hn::Set(d, step)));
    });
  });
}

// Sets `out` to the decoded values plus `sum`, or plus zero if that is null.
HWY_INLINE void add_run(const Encoded<const std::byte>& encoded, int64_t block, int64_t begin,
                        const float* sum, const Elements out, bool streams) {
  as_constant(sum != nullptr, [&](auto adds) HWY_ATTR {
    as_constant(out.dtype == DType::f32, [&](auto is_f32) HWY_ATTR {
      decode_run(encoded, block, begin, out.numel, [=](auto d, int64_t i, auto values) HWY_ATTR {
        values = hn::Add(adds ? hn::LoadU(d, sum + i) : hn::Zero(d), values);
        if (!is_f32) return store(values, d, out, i);
        float* const to = reinterpret_cast<float*>(out.data) + i;
        if constexpr (hn::MaxLanes(decltype(d)()) > 1) {
          if (streams) return hn::Stream(values, d, to);
        }
        hn::StoreU(values, d, to);
      });
    });
  });
}

// The shard whose encoding starts `offset` bytes into each term. The last term goes straight into
// it, so a single one takes one pass.
inline void decode(std::span<const Wire<ConstElements>> terms, int64_t offset, int64_t shard_numel,
                   const Quantizer quantizer, const Elements shard) {
  alignas(64) std::array<float, run_numel> sum;
  for (int64_t block = 0, begin = 0; begin < shard.numel; ++block) {
    const int64_t block_end = std::min(begin + quantizer.block_numel, shard.numel);
    while (begin < block_end) {
      const int64_t count = std::min(run_numel, block_end - begin);
      for (size_t term = 0; term < terms.size(); ++term) {
        const Elements out = term + 1 == terms.size() ? shard.slice(begin, count) : Elements(sum);
        const Encoded<const std::byte> encoded{terms[term].cells.data + offset, shard_numel,
                                               quantizer};
        const bool streams = term + 1 == terms.size() && shard.numel >= streamed_numel &&
                             reinterpret_cast<uintptr_t>(out.data) % HWY_MAX_BYTES == 0;
        add_run(encoded, block, begin, term == 0 ? nullptr : sum.data(), out.slice(0, count),
                streams);
      }
      begin += count;
    }
  }
  if (shard.numel >= streamed_numel) hwy::FlushStream();
}

inline void dequantize(std::span<const Wire<ConstElements>> terms,
                       std::span<const WireItem<Elements>> items, Quantizer quantizer) {
  const int64_t row_bytes = terms[0].cells.numel / terms[0].rows;
  for (const auto& item : items) {
    for (int64_t row = 0; row * item.shard_numel < item.tensor.numel; ++row) {
      decode(terms, row * row_bytes + item.column, item.shard_numel, quantizer, item.shard(row));
    }
  }
}

}  // namespace shardsim::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
