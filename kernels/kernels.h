// The engine's arithmetic, on raw buffers.
//
// The interface is shaped for a device. A call takes all its tensors at once, so it can be one
// launch. Sizes are 64-bit, any alignment is valid, and no result is returned by value, so a
// version that holds a stream may merely enqueue. The item lists are host memory and are read
// before the call returns; the buffers that they point to belong to the device.
//
// Every version gives the bits of `scalar()`: each operation rounds on its own, in a fixed order.
#pragma once

#include <cstdint>
#include <span>

namespace shardsim::kernels {

// Fills `destination` with `source`, then with zeros.
struct CopyItem {
  std::span<const float> source;
  std::span<float> destination;
};

// A coalesced message is a matrix with a row for each rank. A tensor takes `shard_numel` columns
// from `column` on, and runs down the rows; what is left of those columns is padding.
template <typename Element>
struct Wire {
  Element* data = nullptr;
  int64_t rows = 0;
  int64_t row_numel = 0;
};

template <typename Element>
struct WireItem {
  std::span<Element> tensor;  // At most rows * shard_numel elements. Empty means all padding.
  int64_t column = 0;
  int64_t shard_numel = 0;
};

// sum[i] = ((terms[0][i] + terms[1][i]) + ...), for one term or more. `sum` may be one of them.
struct SumItem {
  std::span<const float* const> terms;
  std::span<float> sum;
};

// Element i of each tensor is added to partial sum i % norm_lanes, whatever the vector width.
inline constexpr int norm_lanes = 16;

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
  const float* gradient = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  float step_size = 0;
  float sqrt_correction2 = 1;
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
  const float* gradient = nullptr;
  float* momentum_buffer = nullptr;  // Null without momentum.
  float intake = 1;
};

class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual void copy(std::span<const CopyItem> items) const = 0;
  // Writes scale * tensor, and zeros as padding.
  virtual void pack(std::span<const WireItem<const float>> items, Wire<float> wire,
                    float scale) const = 0;
  // Never reads padding.
  virtual void unpack(Wire<const float> wire, std::span<const WireItem<float>> items) const = 0;
  virtual void sum(std::span<const SumItem> items) const = 0;
  // Accumulates in fp64, so the result is non-finite only if an element is.
  virtual void sum_of_squares(std::span<const std::span<const float>> tensors,
                              double* result) const = 0;
  virtual void adam(std::span<const AdamItem> items, const AdamScalars& scalars) const = 0;
  virtual void sgd(std::span<const SgdItem> items, const SgdScalars& scalars) const = 0;
};

// Plain loops: the definition that the others are tested against.
const Kernels& scalar();

// Vectorised, for the widest instruction set that the processor offers at run time.
const Kernels& cpu();

}  // namespace shardsim::kernels
