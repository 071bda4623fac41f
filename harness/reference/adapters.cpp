// LoRA's arithmetic on weights, in fp64 loops, with the error that fp32 may add to it.
#include "harness/reference/reference.h"

namespace shardsim::harness {
namespace {

using models::CausalLmSpec;
using models::LmModule;

// W + scaling * B A, laid out as W is.
struct Adapted : BoundedValues {
  Adapted(const CausalLmSpec& spec, const LmModule& module, const models::Weights& masters)
      : is_embedding(module.kind == LmModule::Kind::embedding),
        outputs(spec.parameters[module.adapter->b].shape[0]),
        inputs(spec.parameters[module.adapter->a].shape[1]) {
    const int64_t rank = spec.parameters[module.adapter->a].shape[0];
    const std::vector<float>& a = masters[module.adapter->a];
    const std::vector<float>& b = masters[module.adapter->b];
    const double share = relative_bound<float>(rank + 3);
    for (int64_t i = 0; i < outputs * inputs; ++i) {
      const int64_t out = output_of(i);
      const int64_t in = is_embedding ? i / outputs : i % inputs;
      double value =
          reference_rounding(spec.parameters[module.weight].dtype, masters[module.weight][i]);
      double size = std::abs(value);
      for (int64_t k = 0; k < rank; ++k) {
        const double term = module.adapter->scaling * b[out * rank + k] * a[k * inputs + in];
        value += term;
        size += std::abs(term);
      }
      values.push_back(value);
      bounds.push_back(share * size + underflow_bound(rank + 3));
    }
  }

  int64_t output_of(int64_t i) const { return is_embedding ? i % outputs : i / inputs; }

  BoundedValues norms() const {
    BoundedValues norms{std::vector<double>(outputs), std::vector<double>(outputs)};
    for (int64_t i = 0; i < outputs * inputs; ++i) {
      norms.values[output_of(i)] += values[i] * values[i];
      norms.bounds[output_of(i)] += bounds[i] * bounds[i] + underflow_bound(1);
    }
    const double share = relative_bound<float>(inputs + 1);
    for (int64_t out = 0; out < outputs; ++out) {
      norms.values[out] = std::sqrt(norms.values[out]);
      norms.bounds[out] = (1 + share) * std::sqrt(norms.bounds[out]) + share * norms.values[out];
    }
    return norms;
  }

  bool is_embedding;
  int64_t outputs;
  int64_t inputs;
};

}  // namespace

BoundedValues reference_norms(const CausalLmSpec& spec, const LmModule& module,
                              const models::Weights& masters) {
  return Adapted(spec, module, masters).norms();
}

BoundedValues reference_merged_weight(const CausalLmSpec& spec, const LmModule& module,
                                      const models::Weights& masters) {
  Adapted adapted(spec, module, masters);
  if (module.adapter->magnitude >= 0) {
    const BoundedValues norms = adapted.norms();
    const double growth = 1 + relative_bound<float>(2);
    for (int64_t i = 0; i < std::ssize(adapted.values); ++i) {
      const int64_t out = adapted.output_of(i);
      const double magnitude = masters[module.adapter->magnitude][out];
      const double largest = growth * std::abs(magnitude) *
                             (std::abs(adapted.values[i]) + adapted.bounds[i]) /
                             std::max(norms.values[out] - norms.bounds[out], 0.0);
      adapted.values[i] *= magnitude / norms.values[out];
      adapted.bounds[i] = largest - std::abs(adapted.values[i]) + underflow_bound(2);
    }
  }
  return {std::move(adapted.values), std::move(adapted.bounds)};
}

BoundedValues reference_merged_bias(const CausalLmSpec& spec, const LmModule& module,
                                    const models::Weights& masters) {
  BoundedValues merged;
  for (size_t i = 0; i < masters[module.bias].size(); ++i) {
    const double own =
        reference_rounding(spec.parameters[module.bias].dtype, masters[module.bias][i]);
    const double added = module.adapter->scaling * masters[module.adapter->bias][i];
    merged.values.push_back(own + added);
    merged.bounds.push_back(relative_bound<float>(3) * (std::abs(own) + std::abs(added)) +
                            underflow_bound(3));
  }
  return merged;
}

}  // namespace shardsim::harness
