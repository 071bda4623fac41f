// What the fused operators are made of.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "engine/tensor_elements.h"
#include "kernels/kernels.h"
#include "support/text.h"

namespace shardsim::models::fused {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

inline std::vector<float> floats_of(const at::Tensor& tensor) {
  std::vector<float> values(tensor.numel());
  kernels::cpu().copy({{{elements_of(tensor.contiguous()), values}}});
  return values;
}

inline at::Tensor tensor_of(std::span<const float> values, at::IntArrayRef shape,
                            at::ScalarType type) {
  at::Tensor tensor = at::detail::empty_cpu(shape, type);
  kernels::cpu().copy({{{values, elements_of(tensor)}}});
  return tensor;
}

// Reads only the shape and the type of `like`.
inline at::Tensor shaped_like(const at::Tensor& like, std::span<const float> values) {
  return tensor_of(values, like.sizes(), like.scalar_type());
}

inline void add_scaled(float factor, std::span<const float> term, std::span<float> sum) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

// Calls the function through LibTorch's dispatcher, which is where an engine sees that a parameter
// is about to be read, and gathers it.
template <auto function, typename... Arguments>
auto dispatch(const char* name, const Arguments&... arguments) {
  static const torch::Library definition = [&] {
    torch::Library library(torch::Library::FRAGMENT, "shardsim", std::nullopt, __FILE__, __LINE__);
    library.def(name, function);
    return library;
  }();
  static const auto handle = c10::Dispatcher::singleton()
                                 .findSchemaOrThrow(concat("shardsim::", name).c_str(), "")
                                 .template typed<std::remove_pointer_t<decltype(function)>>();
  return handle.call(arguments...);
}

}  // namespace shardsim::models::fused
