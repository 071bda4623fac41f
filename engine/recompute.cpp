// One autograd node stands in for the block's graph. It gets an edge for every edge that left that
// graph, in the order in which autograd would have followed them, and hands on each gradient apart.
// So a parameter's contributions are summed as without recomputation, and its hook fires once.
#include "engine/recompute.h"

#include <ATen/Context.h>
#include <ATen/SequenceNumber.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <stdexcept>

#include "engine/backward_node.h"

namespace shardsim {
namespace {

namespace autograd = torch::autograd;
using autograd::Edge;
using autograd::Node;
using autograd::variable_list;

// One run of a block.
class Run {
 public:
  Run(const Block& block, const variable_list& inputs)
      : begin_(at::sequence_number::peek()),
        outputs_(block(inputs)),
        end_(at::sequence_number::peek()) {}

  const variable_list& outputs() const { return outputs_; }
  // Otherwise the tensor is a constant, or was merely passed through.
  bool made(const at::Tensor& tensor) const {
    return tensor.defined() && made(tensor.grad_fn().get());
  }

  // Autograd runs its nodes from the newest to the oldest.
  std::vector<Edge*> exits() const {
    std::map<uint64_t, Node*, std::greater<>> pending;
    for (const at::Tensor& output : outputs_) {
      if (made(output)) pending[output.grad_fn()->sequence_nr()] = output.grad_fn().get();
    }
    std::vector<Edge*> edges;
    while (!pending.empty()) {
      for (Edge& edge : pending.extract(pending.begin()).mapped()->next_edges()) {
        if (made(edge.function.get())) {
          pending[edge.function->sequence_nr()] = edge.function.get();
        } else if (edge.is_valid()) {
          edges.push_back(&edge);
        }
      }
    }
    return edges;
  }

 private:
  bool made(const Node* node) const {
    return node != nullptr && node->sequence_nr() >= begin_ && node->sequence_nr() < end_;
  }

  uint64_t begin_;
  variable_list outputs_;
  uint64_t end_;
};

// Of the type and shape of the edge's gradients, without their size in memory.
at::Tensor placeholder_for(const Edge& edge) {
  const autograd::InputMetadata& metadata = edge.function->input_metadata(edge.input_nr);
  const c10::SymIntArrayRef shape = metadata.shape_as_dim_vector();
  return at::empty_strided_symint(shape, c10::SymDimVector(shape.size(), 0), metadata.options());
}

// Sets the generator's state, if one is given. Returns the state before.
at::Tensor exchange_random_state(at::Device device, const at::Tensor& state = {}) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  at::Tensor before = generator.get_state();
  if (state.defined()) generator.set_state(state);
  return before;
}

struct RandomState {
  at::Device device;
  at::Tensor state;

  bool is_current() const {
    return std::memcmp(state.data_ptr(), exchange_random_state(device).data_ptr(),
                       state.nbytes()) == 0;
  }
};

// Of the CPU, and of the inputs' devices.
std::vector<RandomState> random_states(const variable_list& inputs) {
  std::vector<RandomState> states{{at::kCPU, exchange_random_state(at::kCPU)}};
  for (const at::Tensor& input : inputs) {
    if (input.defined() && std::ranges::count(states, input.device(), &RandomState::device) == 0) {
      states.push_back({input.device(), exchange_random_state(input.device())});
    }
  }
  return states;
}

std::vector<int64_t> versions_of(const variable_list& tensors) {
  std::vector<int64_t> versions;
  for (const at::Tensor& tensor : tensors) {
    versions.push_back(tensor.defined() ? tensor._version() : 0);
  }
  return versions;
}

struct Recipe {
  Block block;
  variable_list inputs;
  std::vector<int64_t> versions;
  std::vector<RandomState> random_states;  // Of the generators that the block drew from.
  size_t exits = 0;

  Run run_again() const {
    if (versions_of(inputs) != versions) {
      throw std::logic_error("an input of recompute was changed in place; give it a clone");
    }
    const at::AutoGradMode with_gradients(true);
    std::vector<RandomState> states = random_states;
    const auto exchange = [&] {
      for (auto& [device, state] : states) state = exchange_random_state(device, state);
    };
    exchange();
    const auto restore = c10::make_scope_exit(exchange);
    return {block, inputs};
  }
};

variable_list backward_through(const Recipe& recipe, const variable_list& arrived) {
  const Run run = recipe.run_again();
  variable_list outputs;
  std::ranges::copy_if(run.outputs(), std::back_inserter(outputs),
                       [&](const at::Tensor& output) { return run.made(output); });
  const std::vector<Edge*> exits = run.exits();
  if (outputs.size() != arrived.size() || exits.size() != recipe.exits) {
    throw std::logic_error("a block given to recompute did something else the second time");
  }

  variable_list sinks;
  for (Edge* exit : exits) {
    *exit = autograd::impl::gradient_edge(
        sinks.emplace_back(placeholder_for(*exit).set_requires_grad(true)));
  }
  variable_list roots;
  variable_list root_gradients;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!arrived[i].defined()) continue;
    roots.push_back(outputs[i]);
    root_gradients.push_back(arrived[i]);
  }
  if (roots.empty()) return variable_list(sinks.size());
  return autograd::grad(roots, sinks, root_gradients, /*retain_graph=*/false,
                        /*create_graph=*/false, /*allow_unused=*/true);
}

}  // namespace

std::vector<at::Tensor> recompute(const std::vector<at::Tensor>& inputs, Block block) {
  if (!at::GradMode::is_enabled()) return block(inputs);
  Recipe recipe{std::move(block), inputs, versions_of(inputs), random_states(inputs)};
  const Run run(recipe.block, inputs);
  std::erase_if(recipe.random_states, std::mem_fn(&RandomState::is_current));

  engine::edge_list exits;
  for (const Edge* exit : run.exits()) exits.push_back(*exit);
  recipe.exits = exits.size();
  variable_list outputs = run.outputs();
  if (exits.empty()) return outputs;
  variable_list values;
  for (at::Tensor& output : outputs) {
    if (run.made(output)) output = values.emplace_back(output.tensor_data());
  }
  engine::record_backward(
      std::move(exits), values,
      [recipe = std::move(recipe)](const Node& /*node*/, const variable_list& arrived) {
        return backward_through(recipe, arrived);
      });
  return outputs;
}

}  // namespace shardsim
