// Between LibTorch's tensors and the project's typed spans.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "support/elements.h"

namespace shardsim {

// Nothing for a type that cannot be trained.
inline std::optional<DType> dtype_of(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return DType::f32;
  if (tensor.scalar_type() == at::kBFloat16) return DType::bf16;
  if (tensor.scalar_type() == at::kHalf) return DType::f16;
  return std::nullopt;
}

inline at::ScalarType scalar_type_of(DType dtype) {
  if (dtype == DType::bf16) return at::kBFloat16;
  return dtype == DType::f16 ? at::kHalf : at::kFloat;
}

// Unlike Tensor::to, it costs no dispatch if the tensor is there already.
inline at::Tensor moved_to(at::Device device, const at::Tensor& tensor) {
  return tensor.device() == device ? tensor : tensor.to(device);
}

inline Elements elements_of(const at::Tensor& contiguous) {
  return {contiguous.data_ptr(), contiguous.numel(), dtype_of(contiguous).value()};
}

}  // namespace shardsim
