// Autograd runs its nodes from the newest to the oldest. So a node made before the body and one
// made after it enclose the body's backward pass, whatever the body did on this rank.
#include "engine/leaf.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "engine/backward_node.h"
#include "engine/interception.h"

namespace shardsim {
namespace {

using engine::Interception;
using engine::variable_list;
using torch::autograd::collect_next_edges;

// A token that depends on every input and parameter. Their gradients thus become complete here on
// every rank, and at the same point, even where the body ignored them.
at::Tensor mark_entry(const variable_list& inputs, const variable_list& parameters) {
  const at::Tensor token = at::empty({0});
  engine::edge_list edges = collect_next_edges(inputs, parameters);
  // Without a gradient, the layers before would skip their backward pass on this rank alone.
  variable_list zeros(edges.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    zeros[i] = at::zeros({}, inputs[i].options()).expand(inputs[i].sizes());
  }
  engine::record_backward(std::move(edges), {&token, 1},
                          [zeros](const auto& /*node*/, const variable_list& /*token*/) {
                            if (auto* handler = Interception::handler()) handler->leave_leaf();
                            return zeros;
                          });
  return token;
}

// Through the token, the outputs need a gradient on every rank if they might on any.
variable_list mark_exit(const variable_list& outputs, const at::Tensor& token,
                        const std::vector<int>& ids) {
  variable_list copies;
  {
    const at::NoGradGuard no_graph;
    for (const at::Tensor& output : outputs) copies.push_back(output.clone());
  }
  engine::record_backward(collect_next_edges(outputs, token), copies,
                          [ids](const auto& /*node*/, variable_list gradients) {
                            if (auto* handler = Interception::handler()) handler->enter_leaf(ids);
                            gradients.emplace_back();  // None for the token.
                            return gradients;
                          });
  return copies;
}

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
  const at::Tensor token = mark_entry(differentiable, parameters);
  std::vector<at::Tensor> outputs = body();
  if (!outputs.empty()) outputs = mark_exit(outputs, token, ids);
  handler->leave_leaf();
  return outputs;
}

}  // namespace shardsim
