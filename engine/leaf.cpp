// Autograd runs its nodes from the newest to the oldest. So a node made before the body and one
// made after it enclose the body's backward pass, whatever the body did on this rank.
#include "engine/leaf.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "engine/interception.h"

namespace shardsim {
namespace {

using engine::Interception;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Depends on every input and parameter. Their gradients thus become complete here on every rank,
// and at the same point, even where the body ignored them.
struct LeafEntry : torch::autograd::Function<LeafEntry> {
  static at::Tensor forward(AutogradContext* context, at::TensorList inputs,
                            at::TensorList parameters) {
    // Without a gradient, the layers before would skip their backward pass on this rank alone.
    std::vector<at::Tensor> zeros;
    for (const at::Tensor& input : inputs) zeros.push_back(input.new_zeros({}).expand_as(input));
    context->saved_data["zeros"] = zeros;
    context->saved_data["parameters"] = static_cast<int64_t>(parameters.size());
    return at::empty({0});
  }

  static variable_list backward(AutogradContext* context, const variable_list& /*token*/) {
    if (auto* handler = Interception::handler()) handler->leave_leaf();
    variable_list gradients = context->saved_data["zeros"].toTensorVector();
    gradients.resize(gradients.size() + context->saved_data["parameters"].toInt());
    return gradients;
  }
};

// Through the token, its outputs need a gradient on every rank if they might on any.
struct LeafExit : torch::autograd::Function<LeafExit> {
  static variable_list forward(AutogradContext* context, at::TensorList outputs,
                               const at::Tensor& /*token*/, const std::vector<int>& ids) {
    context->set_materialize_grads(false);
    context->saved_data["ids"] = std::vector<int64_t>(ids.begin(), ids.end());
    // Copies, because autograd forbids changing in place a view that a custom node returned.
    variable_list copies;
    for (const at::Tensor& output : outputs) copies.push_back(output.clone());
    return copies;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const std::vector<int64_t> ids = context->saved_data["ids"].toIntVector();
    if (auto* handler = Interception::handler()) {
      handler->enter_leaf(std::vector<int>(ids.begin(), ids.end()));
    }
    gradients.resize(gradients.size() + 2);  // None for the token and the ids.
    return gradients;
  }
};

}  // namespace

std::vector<at::Tensor> run_leaf(const std::vector<at::Tensor>& parameters,
                                 const std::vector<at::Tensor>& inputs,
                                 const std::function<std::vector<at::Tensor>()>& body) {
  engine::TouchHandler* handler = Interception::handler();
  if (handler == nullptr) return body();

  std::vector<int> ids;
  for (const at::Tensor& parameter : parameters) {
    ids.push_back(handler->find(parameter));
    if (ids.back() < 0) {
      throw std::invalid_argument("run_leaf was given a tensor that is not a parameter");
    }
  }
  // An input may itself be a parameter, or a view of one.
  for (const at::Tensor& input : inputs) {
    if (const int id = handler->find(input); id >= 0) ids.push_back(id);
  }
  std::vector<at::Tensor> differentiable;
  std::ranges::copy_if(inputs, std::back_inserter(differentiable),
                       [](const at::Tensor& input) { return input.requires_grad(); });

  handler->enter_leaf(ids);
  const at::Tensor token =
      LeafEntry::apply(at::TensorList(differentiable), at::TensorList(parameters));
  std::vector<at::Tensor> outputs = body();
  if (!outputs.empty()) outputs = LeafExit::apply(at::TensorList(outputs), token, ids);
  handler->leave_leaf();
  return outputs;
}

}  // namespace shardsim
