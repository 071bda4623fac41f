// Loads and stores of any training type as fp32 lanes. The 16-bit conversions are those of
// support/dtype.h, in integers, because Highway's own truncate on some instruction sets.
//
// The guard toggles, so that this is included once for each instruction set.
#if defined(SHARDSIM_KERNELS_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDSIM_KERNELS_CPU_LANES_INL_H
#undef SHARDSIM_KERNELS_CPU_LANES_INL_H
#else
#define SHARDSIM_KERNELS_CPU_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "support/elements.h"

HWY_BEFORE_NAMESPACE();
namespace shardsim::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Calls body(tag, index) on whole vectors, then on single lanes, so each formula is written once.
template <typename Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  const hn::ScalableTag<float> whole;
  const auto lanes = static_cast<int64_t>(hn::Lanes(whole));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) body(whole, i);
  for (; i < count; ++i) body(hn::CappedTag<float, 1>(), i);
}

// Calls body(condition) with a constant, so that a loop in it has no branch on that.
template <typename Body>
HWY_INLINE void as_constant(bool condition, const Body& body) {
  condition ? body(std::true_type()) : body(std::false_type());
}

// A 16-bit pattern in each 32-bit lane.
template <typename Tag>
using Bits = hn::Vec<hn::RebindToSigned<Tag>>;

template <typename Tag>
HWY_INLINE hn::Vec<Tag> widen(Tag d, DType dtype, Bits<Tag> bits) {
  const hn::RebindToSigned<Tag> di;
  if (dtype == DType::bf16) return hn::BitCast(d, hn::ShiftLeft<16>(bits));
  const auto rest = hn::And(bits, hn::Set(di, 0x7fff));
  const auto bias = hn::IfThenElse(hn::Gt(rest, hn::Set(di, 0x7bff)), hn::Set(di, 224 << 23),
                                   hn::Set(di, 112 << 23));
  const auto subnormal = hn::BitCast(di, hn::Mul(hn::ConvertTo(d, rest), hn::Set(d, 0x1p-24F)));
  const auto magnitude = hn::IfThenElse(hn::Lt(rest, hn::Set(di, 0x400)), subnormal,
                                        hn::Add(hn::ShiftLeft<13>(rest), bias));
  return hn::BitCast(d, hn::Or(magnitude, hn::ShiftLeft<16>(hn::Xor(bits, rest))));
}

// Drops the low bits, rounding ties to even.
template <int dropped, typename Tag>
HWY_INLINE hn::Vec<Tag> round_off(Tag di, hn::Vec<Tag> bits) {
  const auto odd = hn::And(hn::ShiftRight<dropped>(bits), hn::Set(di, 1));
  return hn::ShiftRight<dropped>(
      hn::Add(hn::Add(bits, hn::Set(di, (1 << (dropped - 1)) - 1)), odd));
}

template <typename Tag>
HWY_INLINE Bits<Tag> narrow(Tag d, DType dtype, hn::Vec<Tag> value) {
  const hn::RebindToSigned<Tag> di;
  const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(di, value)), hn::Set(di, 0x8000));
  const auto bits = hn::BitCast(di, hn::Abs(value));
  const auto is_nan = hn::Gt(bits, hn::Set(di, 255 << 23));
  const auto bounded = hn::Min(bits, hn::Set(di, (dtype == DType::bf16 ? 255 : 143) << 23));
  if (dtype == DType::bf16) {
    return hn::IfThenElse(is_nan, hn::Set(di, 0x7fc0), hn::Or(round_off<16>(di, bounded), sign));
  }
  const auto half = hn::Set(d, 0.5F);
  const auto subnormal =
      hn::Sub(hn::BitCast(di, hn::Add(hn::Abs(value), half)), hn::BitCast(di, half));
  const auto rest = hn::IfThenElse(hn::Lt(bits, hn::Set(di, 113 << 23)), subnormal,
                                   round_off<13>(di, hn::Sub(bounded, hn::Set(di, 112 << 23))));
  return hn::IfThenElse(is_nan, hn::Set(di, 0x7e00), hn::Or(rest, sign));
}

template <typename Tag>
HWY_INLINE hn::Vec<Tag> load(Tag d, const ConstElements& from, int64_t i) {
  if (from.dtype == DType::f32) return hn::LoadU(d, reinterpret_cast<const float*>(from.data) + i);
  const auto bits =
      hn::LoadU(hn::Rebind<uint16_t, Tag>(), reinterpret_cast<const uint16_t*>(from.data) + i);
  return widen(d, from.dtype, hn::PromoteTo(hn::RebindToSigned<Tag>(), bits));
}

template <typename Tag>
HWY_INLINE void store(hn::Vec<Tag> value, Tag d, const Elements& to, int64_t i) {
  if (to.dtype == DType::f32) {
    hn::StoreU(value, d, reinterpret_cast<float*>(to.data) + i);
    return;
  }
  const hn::Rebind<uint16_t, Tag> d16;
  hn::StoreU(hn::DemoteTo(d16, narrow(d, to.dtype, value)), d16,
             reinterpret_cast<uint16_t*>(to.data) + i);
}

}  // namespace shardsim::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
