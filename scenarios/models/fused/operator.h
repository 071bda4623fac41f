// What the fused operators are made of.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "engine/backward_node.h"
#include "engine/tensor_elements.h"
#include "kernels/kernels.h"
#include "support/text.h"

namespace shardsim::models::fused {

using engine::variable_list;
using torch::autograd::collect_next_edges;
using torch::autograd::Node;

inline std::vector<float> floats_of(const at::Tensor& tensor) {
  const c10::MaybeOwned<at::Tensor> dense = tensor.expect_contiguous();
  const ConstElements elements = elements_of(*dense);
  if (elements.dtype == DType::f32) {
    const auto* values = reinterpret_cast<const float*>(elements.data);
    return {values, values + elements.numel};
  }
  std::vector<float> values(elements.numel);
  kernels::cpu().copy({{{elements, values}}});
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

// What a backward pass keeps of a parameter. It is an alias, as ATen keeps a transpose, so the
// engine must know it by its storage.
inline at::Tensor alias_of(const at::Tensor& parameter) {
  return parameter.tensor_data();
}

// Returns the output, with backward(node, its gradient) as the node that leads to the edges.
template <typename Backward>
at::Tensor differentiable(at::Tensor output, engine::edge_list edges, Backward backward) {
  engine::record_backward(
      std::move(edges), {&output, 1},
      [backward = std::move(backward)](const Node& node, const variable_list& arrived) {
        return backward(node,
                        arrived[0].defined() ? arrived[0] : node.input_metadata(0).zeros_like());
      });
  return output;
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
