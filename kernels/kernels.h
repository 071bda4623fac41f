// The engine's arithmetic, on raw buffers.
//
// The interface is shaped for a device. A call takes all its tensors at once, so it can be one
// launch. Sizes are 64-bit, an element needs no more than its own alignment, and no result is
// returned by value, so a version that holds a stream may merely enqueue. The item lists are host
// memory and are read before the call returns; the buffers that they point to belong to the device.
//
// Elements are fp32, bf16 or fp16. Arithmetic is in fp32, and a 16-bit result is rounded once.
// Every version gives the bits of `scalar()`: each operation rounds on its own, in a fixed order.
// The bits of a NaN are not defined, and a GPU has an order of its own for `sum_of_squares`.
#pragma once

#include <cstdint>
#include <span>

#include "support/elements.h"

namespace shardsim::kernels {

// Fills `destination` with `source`, then with zeros. Bytes may be copied to bytes, too.
struct CopyItem {
  ConstElements source;
  Elements destination;
};

// A coalesced message is a matrix with a row for each rank. A tensor takes the columns for
// `shard_numel` elements from `column` on, and runs down the rows; the rest of them is padding.
template <typename Cells>
struct Wire {
  Cells cells;
  int64_t rows = 1;

  constexpr Cells at(int64_t row, int64_t column, int64_t count) const {
    return cells.slice(row * (cells.numel / rows) + column, count);
  }
};

template <typename Tensor>
struct WireItem {
  Tensor tensor;  // At most rows * shard_numel elements. Empty means all padding.
  int64_t column = 0;
  int64_t shard_numel = 0;

  constexpr Tensor shard(int64_t row) const { return tensor.slice(row * shard_numel, shard_numel); }
};

// sum[i] = ((terms[0][i] + terms[1][i]) + ...), for one term or more. `sum` may be one of them.
struct SumItem {
  std::span<const ConstElements> terms;
  Elements sum;
};

// Element i of each tensor is added to partial sum i % norm_lanes, whatever the vector width.
inline constexpr int norm_lanes = 16;

// Symmetric quantization of a shard, in blocks. With m the largest magnitude in a block:
//
//   s = peak / m, or 1 if that is infinite;  step = 1 / s
//   code = round-half-even(x * s), clamped to a signed integer of `bits` bits
//
// A value decodes to code * step. A block that is not finite gets codes of 0 and a step of NaN.
// On a wire of bytes, a shard is its codes, then the fp32 step of each block, unaligned. Of two
// 4-bit codes, the first is the upper half of their byte.
struct Quantizer {
  int bits = 8;             // 8 or 4.
  int64_t block_numel = 2;  // Even.
  float peak = 128;

  constexpr int64_t code_bytes(int64_t numel) const { return (numel * bits + 7) / 8; }
  constexpr int64_t encoded_bytes(int64_t numel) const {
    return code_bytes(numel) + (numel + block_numel - 1) / block_numel * int64_t{sizeof(float)};
  }
};

// g = gradient_scale * gradient + l2_decay * w
// m = beta1 * m + one_minus_beta1 * g
// v = beta2 * v + one_minus_beta2 * (g * g)
// w = weight_scale * w - step_size * (m / (sqrt(v) / sqrt_correction2 + epsilon))
struct AdamScalars {
  float gradient_scale = 1;
  float l2_decay = 0;
  float weight_scale = 1;
  float beta1 = 0;
  float one_minus_beta1 = 1;
  float beta2 = 0;
  float one_minus_beta2 = 1;
  float epsilon = 0;
};

// The bias corrections are per tensor, because a tensor that sat out a step has a lower count.
struct AdamItem {
  std::span<float> weight;
  ConstElements gradient;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  float step_size = 0;
  float sqrt_correction2 = 1;
  Elements rounded_weight;  // Unless it is empty, it gets the new weight too.
};

// g = gradient_scale * gradient + l2_decay * w
// With a buffer: b = momentum * b + intake * g; then g = nesterov ? g + momentum * b : b
// w = w - learning_rate * g
struct SgdScalars {
  float gradient_scale = 1;
  float l2_decay = 0;
  float learning_rate = 0;
  float momentum = 0;
  bool nesterov = false;
};

struct SgdItem {
  std::span<float> weight;
  ConstElements gradient;
  float* momentum_buffer = nullptr;  // Null without momentum.
  float intake = 1;
  Elements rounded_weight;
};

class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual void copy(std::span<const CopyItem> items) const = 0;
  // Writes scale * tensor, and zeros as padding.
  virtual void pack(std::span<const WireItem<ConstElements>> items, Wire<Elements> wire,
                    float scale) const = 0;
  // The tensors have the wire's type, which may be bytes. Never reads padding.
  virtual void unpack(Wire<ConstElements> wire,
                      std::span<const WireItem<Elements>> items) const = 0;
  virtual void sum(std::span<const SumItem> items) const = 0;
  // Accumulates in fp64, so the result is non-finite only if an element is.
  virtual void sum_of_squares(std::span<const ConstElements> tensors, double* result) const = 0;

  // Packs as `pack` does, and encodes each shard on its own.
  virtual void quantize(std::span<const WireItem<ConstElements>> items, Wire<Elements> wire,
                        float scale, const Quantizer& quantizer) const = 0;
  // Decodes one wire or more of one shape, and unpacks their sum, taken in order.
  virtual void dequantize(std::span<const Wire<ConstElements>> terms,
                          std::span<const WireItem<Elements>> items,
                          const Quantizer& quantizer) const = 0;

  virtual void adam(std::span<const AdamItem> items, const AdamScalars& scalars) const = 0;
  virtual void sgd(std::span<const SgdItem> items, const SgdScalars& scalars) const = 0;
  // Copies the elements that differ from the rounded master, which keeps its precision elsewhere.
  virtual void reconcile(ConstElements edited, std::span<float> master) const = 0;
};

// Plain loops: the definition that the others are tested against.
const Kernels& scalar();

// Vectorised, for the widest instruction set that the processor offers at run time.
const Kernels& cpu();

}  // namespace shardsim::kernels
