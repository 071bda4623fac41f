// Each row of the batch carries one number, h. A parameter w of n elements changes it to
//
//   h + (cos(h + angles) . w) / sqrt(n) + (w . w) / 2n,    angles[i] = i * golden angle
//
// The first term tells every element and position apart, and the second makes the backward pass
// read w. The loss is the mean of log(1 + (h - target)^2), whose slope is bounded. Whatever the
// type of w, the arithmetic is in fp32 or wider.
#include <ATen/ops/cos.h>
#include <ATen/ops/empty.h>

#include <cmath>
#include <numbers>

#include "engine/leaf.h"
#include "scenarios/models/fused/fused.h"
#include "scenarios/models/losses.h"

namespace shardsim::models {
namespace {

template <typename Generate>
at::Tensor generated(int64_t numel, at::Device device, const Generate& value_at) {
  at::Tensor tensor = at::empty({numel});
  auto* values = tensor.data_ptr<float>();
  for (int64_t i = 0; i < numel; ++i) values[i] = static_cast<float>(value_at(i));
  return moved_to(device, tensor);
}

at::Tensor from_tokens(const ForwardPass& pass, std::string_view purpose) {
  return generated(std::ssize(pass.batch.rows), pass.device,
                   [&](int64_t row) { return probe_number(pass.batch.rows[row], purpose); });
}

at::Tensor probe_step(const at::Tensor& h, const at::Tensor& w) {
  const at::Tensor angles = generated(w.numel(), h.device(), [](int64_t i) {
    const double turns = static_cast<double>(i) * (2 - std::numbers::phi);
    return 2 * std::numbers::pi * (turns - std::floor(turns));
  });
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

  // Through a view, as real layers read their weights: the engine must know it for the parameter.
  at::Tensor step(const at::Tensor& h, const at::Tensor& parameter) const {
    const at::Tensor w = parameter.reshape({parameter.numel()});
    return fuses ? fused::probe_step(h, w) : probe_step(h, w);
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
  const at::Tensor h = Forward{pass}.run(spec.layers, from_tokens(pass, "start"));
  const at::Tensor target = from_tokens(pass, "target");
  return pass.fuses ? fused::probe_loss(h, target) : h.sub(target).square().log1p().mean();
}

}  // namespace shardsim::models
