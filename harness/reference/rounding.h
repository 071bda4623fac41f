// What rounding can do to a value. docs/checks.md derives the checks' bounds from this.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "support/dtype.h"

namespace shardsim::harness {

// The most that `roundings` roundings can change a value, relative to the sum of its terms' sizes.
template <typename Real>
double relative_bound(int64_t roundings) {
  return std::expm1(static_cast<double>(roundings) * std::numeric_limits<Real>::epsilon() / 2);
}

// The most that they can change it besides, where results are too small to be normal.
inline double underflow_bound(int64_t roundings) {
  return static_cast<double>(roundings) * std::numeric_limits<float>::denorm_min();
}

// From fp32 to a training type, which for fp32 itself changes nothing.
struct Narrowing {
  explicit Narrowing(DType dtype) {
    if (dtype == DType::bf16) *this = {0x1p-8, 0x1p-134, 0x1.fep127};
    if (dtype == DType::f16) *this = {0x1p-11, 0x1p-25, 65504};
  }

  // Of a value that is no larger than `size`.
  double error(double size) const { return std::min(size, std::max(unit * size, underflow)); }

  double unit = 0;
  double underflow = 0;
  double largest = std::numeric_limits<float>::max();

 private:
  Narrowing(double unit, double underflow, double largest)
      : unit(unit), underflow(underflow), largest(largest) {}
};

}  // namespace shardsim::harness
