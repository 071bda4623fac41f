// A function as a node of autograd's graph. torch::autograd::Function does the same at several
// times the cost, which is most of a tiny model's step.
#pragma once

#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>
#include <optional>
#include <span>
#include <stdexcept>

namespace shardsim::engine {

using torch::autograd::edge_list;
using torch::autograd::variable_list;

template <typename Backward>
class BackwardNode final : public torch::autograd::Node {
 public:
  BackwardNode(edge_list edges, Backward backward)
      : torch::autograd::Node(std::move(edges)), backward_(std::move(backward)) {}

  // So that what the function holds is freed as the backward pass goes on.
  void release_variables() override { backward_.reset(); }

 private:
  variable_list apply(variable_list&& arrived) override {
    if (!backward_) throw std::logic_error("this part of the graph takes only one backward pass");
    return (*backward_)(std::as_const(*this), std::move(arrived));
  }

  std::optional<Backward> backward_;
};

// LibTorch 2.11 keeps nodes in a std::shared_ptr, and later releases in an intrusive pointer.
template <typename Made, typename... Arguments>
auto make_node(Arguments&&... arguments) {
  using Pointer = decltype(torch::autograd::Edge::function);
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    return std::shared_ptr<Made>(new Made(std::forward<Arguments>(arguments)...),
                                 [](Made* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Made>(std::forward<Arguments>(arguments)...);
  }
}

// Makes new tensors the outputs of a node, unless none of its edges takes a gradient.
// backward(node, gradients of the outputs) gives a gradient for each edge. Any of those may be
// undefined. The function must not hold an output, and nothing checks what it holds for changes.
template <typename Backward>
void record_backward(edge_list edges, std::span<const at::Tensor> outputs, Backward backward) {
  if (!at::GradMode::is_enabled() ||
      std::ranges::none_of(edges, &torch::autograd::Edge::is_valid)) {
    return;
  }
  const auto node = make_node<BackwardNode<Backward>>(std::move(edges), std::move(backward));
  for (const at::Tensor& output : outputs) {
    const bool takes_part = torch::autograd::isDifferentiableType(output.scalar_type());
    torch::autograd::set_history(takes_part ? output : at::Tensor(), node);
  }
}

}  // namespace shardsim::engine
