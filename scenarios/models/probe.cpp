// Each row of the batch carries one number, h. A parameter w of n elements changes it to
//
//   h + (cos(h + angles) . w) / sqrt(n) + (w . w) / 2n,    angles[i] = i * golden angle
//
// The first term tells every element and position apart, and the second makes the backward pass
// read w. The loss is the mean of log(1 + (h - target)^2), whose slope is bounded. Whatever the
// type of w, the arithmetic is in fp32 or wider.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/cos.h>

#include <cmath>
#include <numbers>

#include "engine/leaf.h"
#include "scenarios/models/fused/fused.h"
#include "scenarios/models/losses.h"

namespace shardsim::models {
namespace {

at::Tensor vector_on(at::Device device, std::span<const float> values) {
  const at::Tensor tensor = at::detail::empty_cpu({std::ssize(values)}, at::kFloat);
  std::ranges::copy(values, tensor.data_ptr<float>());
  return moved_to(device, tensor);
}

at::Tensor probe_step(const at::Tensor& h, const at::Tensor& w) {
  std::vector<float> radians(w.numel());
  for (size_t i = 0; i < radians.size(); ++i) {
    const double turns = static_cast<double>(i) * (2 - std::numbers::phi);
    radians[i] = static_cast<float>(2 * std::numbers::pi * (turns - std::floor(turns)));
  }
  const at::Tensor angles = vector_on(h.device(), radians);
  const double scale = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(w.numel(), 1)));
  return h.add(at::cos(h.unsqueeze(1).add(angles)).add(w, scale / 2).mul(w).sum(1), scale);
}

// As a decoder layer takes an absent mask, and returns its residual and weights that nobody reads.
template <typename Body>
at::Tensor recompute_with_extras(const Body& body, const at::Tensor& h) {
  return recompute({h, at::Tensor()},
                   [body](const std::vector<at::Tensor>& inputs) {
                     const at::Tensor output = body(inputs[0]);
                     return std::vector{inputs[0], inputs[1], output.neg(), output};
                   })
      .back();
}

struct Forward : ForwardPass {
  at::Tensor run(const std::vector<ProbeLayer>& layers, at::Tensor h) const {
    for (const ProbeLayer& layer : layers) {
      for (int i = 0; i < layer.repeat && layer.when.holds(batch); ++i) {
        const auto body = [*this, &layer](const at::Tensor& in) {
          return layer.leaf ? call_as_leaf(layer, in) : call(layer, in);
        };
        h = layer.extras && recomputes ? recompute_with_extras(body, h) : through(body, h);
      }
    }
    return h;
  }

  at::Tensor call(const ProbeLayer& layer, at::Tensor h) const {
    for (const auto& [name, id] : layer.params) h = step(h, parameters[id]);
    for (const int id : layer.reads) h = step(h, parameters[id]);
    return run(layer.layers, std::move(h));
  }

  at::Tensor step(const at::Tensor& h, const at::Tensor& parameter) const {
    return fuses ? fused::probe_step(h, parameter)
                 : probe_step(h, parameter.reshape({parameter.numel()}));
  }

  at::Tensor call_as_leaf(const ProbeLayer& leaf, const at::Tensor& h) const {
    std::vector<at::Tensor> reachable;
    const auto collect = [&](const ProbeLayer& layer) {
      for (const auto& [name, id] : layer.params) reachable.push_back(parameters[id]);
      for (const int id : layer.reads) reachable.push_back(parameters[id]);
    };
    collect(leaf);
    for_each_layer(leaf.layers, collect);
    std::vector inputs{h};
    if (leaf.extras && !leaf.params.empty()) inputs.push_back(parameters[leaf.params[0].second]);
    return run_leaf(reachable, inputs, [&] { return std::vector{call(leaf, h)}; })[0];
  }
};

}  // namespace

at::Tensor loss_of(const ProbeSpec& spec, const ForwardPass& pass) {
  const at::Tensor h =
      Forward{pass}.run(spec.layers, vector_on(pass.device, probe_numbers(pass.batch, "start")));
  const at::Tensor target = vector_on(pass.device, probe_numbers(pass.batch, "target"));
  return pass.fuses ? fused::probe_loss(h, target) : h.sub(target).square().log1p().mean();
}

}  // namespace shardsim::models
