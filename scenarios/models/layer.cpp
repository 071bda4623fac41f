#include "scenarios/models/layer.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <c10/core/GradMode.h>

#include "engine/tensor_elements.h"
#include "scenarios/models/fused/fused.h"
#include "support/random.h"

namespace shardsim::models {
namespace {

// From the batch's place in the run, so that a recomputation, a resumed run and the reference all
// draw the same mask, and no two ranks do.
at::Tensor drop_out(const at::Tensor& x, double probability, const Batch& batch,
                    std::string_view path) {
  Random random = Random(batch.seed)
                      .fork("dropout")
                      .fork(path)
                      .fork(batch.step)
                      .fork(batch.micro_batch)
                      .fork(batch.rank);
  const at::Tensor mask = at::empty(x.sizes());
  for (float& factor : std::span(mask.data_ptr<float>(), mask.numel())) {
    factor = random.uniform() < probability ? 0 : static_cast<float>(1 / (1 - probability));
  }
  return x.mul(moved_to(x.device(), mask));
}

}  // namespace

at::Tensor Layer::linear(const at::Tensor& x, const Batch& batch) const {
  const std::optional<at::Tensor> bias = find(module_.bias);
  const bool fuses = fuses_ && !bias && weight().numel() <= fused::max_linear_numel;
  at::Tensor y = fuses ? fused::linear(x, weight()) : at::linear(x, weight(), bias);
  if (!module_.adapter) return y;

  const LmModule::Adapter& adapter = *module_.adapter;
  const bool drops = batch.training && adapter.dropout > 0;
  at::Tensor input = x.to(parameters_[adapter.a].scalar_type());
  if (drops) input = drop_out(input, adapter.dropout, batch, module_.path);
  const at::Tensor narrow = at::linear(input, parameters_[adapter.a]);
  at::Tensor addition =
      at::linear(narrow, parameters_[adapter.b], find(adapter.bias)).mul(adapter.scaling);
  if (adapter.magnitude >= 0) {
    at::Tensor unbiased = y;
    if (drops) {
      unbiased = at::linear(input, weight().to(at::kFloat));
    } else if (bias) {
      unbiased = y.sub(*bias);
    }
    const at::Tensor factors = decomposition_factors();
    addition = factors.sub(1).mul(unbiased).addcmul(factors, addition);
  }
  return y.add(addition).to(y.scalar_type());
}

at::Tensor Layer::embed(const at::Tensor& tokens, int64_t padding_token) const {
  at::Tensor y = at::embedding(weight(), tokens, padding_token);
  if (!module_.adapter) return y;

  const LmModule::Adapter& adapter = *module_.adapter;
  const at::Tensor narrow = at::embedding(parameters_[adapter.a].t(), tokens, padding_token);
  at::Tensor adapted = y.add(at::linear(narrow, parameters_[adapter.b]), adapter.scaling);
  if (adapter.magnitude >= 0) adapted = adapted.mul(decomposition_factors());
  return adapted.to(y.scalar_type());
}

std::vector<at::Tensor> Layer::tensors() const {
  const LmModule::Adapter& adapter = *module_.adapter;
  std::vector<at::Tensor> all;
  for (const int position :
       {module_.weight, module_.bias, adapter.a, adapter.b, adapter.bias, adapter.magnitude}) {
    if (position >= 0) all.push_back(parameters_[position]);
  }
  return all;
}

at::Tensor Layer::norms() const {
  const c10::NoGradGuard as_a_constant;
  return adapted_weight().square().sum(1).sqrt();
}

at::Tensor Layer::merged_weight() const {
  at::Tensor merged = adapted_weight();
  if (module_.adapter->magnitude >= 0) merged = merged.mul(decomposition_factors().unsqueeze(1));
  return module_.kind == LmModule::Kind::embedding ? merged.t() : merged;
}

at::Tensor Layer::merged_bias() const {
  return parameters_[module_.bias].add(parameters_[module_.adapter->bias],
                                       module_.adapter->scaling);
}

std::optional<at::Tensor> Layer::find(int position) const {
  if (position < 0) return std::nullopt;
  return parameters_[position];
}

// With a row for each output, which is not how an embedding stores it.
at::Tensor Layer::adapted_weight() const {
  const LmModule::Adapter& adapter = *module_.adapter;
  const at::Tensor product = parameters_[adapter.b].mm(parameters_[adapter.a]);
  return (module_.kind == LmModule::Kind::embedding ? weight().t() : weight())
      .add(product, adapter.scaling);
}

at::Tensor Layer::decomposition_factors() const {
  const at::Tensor lengths = norms();
  return parameters_[module_.adapter->magnitude].div(lengths);
}

}  // namespace shardsim::models
