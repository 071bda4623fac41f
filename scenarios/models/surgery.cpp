#include "scenarios/models/surgery.h"

#include "scenarios/models/layer.h"

namespace shardsim::models {
namespace {

using Action = Origin::Action;

struct Operation {
  Engine& engine;
  const std::vector<at::Tensor>& old;
  const ModelSpec& before;
  const Plan& plan;
  const Weights& values;
  int rank;

  // New tensors are made first, while the old ones still have their old values.
  std::vector<at::Tensor> run() const {
    const std::vector<Origin>& origins = plan.origins;
    std::vector<at::Tensor> tensors;
    tensors.reserve(origins.size());
    for (size_t i = 0; i < origins.size(); ++i) {
      tensors.push_back(origins[i].in_place ? old[origins[i].from] : create(i));
    }
    for (size_t i = 0; i < origins.size(); ++i) {
      if (origins[i].in_place) change(i, tensors[i]);
      if (origins[i].action == Action::measure) measure(i, tensors);
    }
    return tensors;
  }

  const ParameterSpec& spec(size_t i) const { return parameters_of(plan.after)[i]; }

  // On the other ranks it is NaN, so that a missing broadcast cannot go unseen.
  at::Tensor given(size_t i, const Shape& shape) const {
    return make_tensor(
        shape, spec(i).dtype,
        rank == plan.origins[i].rank && plan.origins[i].values ? &values[i] : nullptr,
        old[0].device());
  }

  at::Tensor create(size_t i) const {
    const Origin& origin = plan.origins[i];
    at::Tensor tensor = given(i, spec(i).shape);
    if (origin.action == Action::merge) {
      engine.with_gathered(adapted(origin).tensors(), [&] { tensor.copy_(merged(origin)); });
    } else if (origin.from >= 0) {
      engine.with_gathered({old[origin.from]}, [&] { tensor.copy_(old[origin.from]); });
    }
    return tensor;
  }

  void change(size_t i, const at::Tensor& tensor) const {
    const Origin& origin = plan.origins[i];
    Shape shape = spec(i).shape;
    if (origin.action == Action::resize) {
      const int64_t rows = std::exchange(shape[0], std::max<int64_t>(shape[0] - tensor.size(0), 0));
      engine.resize(tensor, rows, given(i, shape));
    } else if (origin.action == Action::assign) {
      const auto write = [&] {
        if (rank == origin.rank) tensor.copy_(given(i, shape));
      };
      engine.edit({tensor}, write, origin.rank);
    } else if (origin.action == Action::merge) {
      engine.edit(adapted(origin).tensors(), [&] { tensor.copy_(merged(origin)); });
    }
  }

  void measure(size_t i, const std::vector<at::Tensor>& tensors) const {
    const Layer layer(std::get<CausalLmSpec>(plan.after).modules[plan.origins[i].module], tensors);
    engine.with_gathered({layer.weight()}, [&] { tensors[i].copy_(layer.norms()); });
  }

  Layer adapted(const Origin& origin) const {
    return {std::get<CausalLmSpec>(before).modules[origin.module], old};
  }

  at::Tensor merged(const Origin& origin) const {
    const Layer layer = adapted(origin);
    return layer.weight().is_same(old[origin.from]) ? layer.merged_weight() : layer.merged_bias();
  }
};

}  // namespace

void operate(Engine& engine, Model& model, const ModelSpec& before, const Plan& plan,
             const Weights& values, int rank) {
  rebuild_modules(model, plan.after,
                  Operation{engine, model.parameters, before, plan, values, rank}.run());
  engine.synchronise();
}

}  // namespace shardsim::models
