#include "scenarios/models/probe_passes.h"

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

namespace shardsim::models {
namespace {

void round_to(DType dtype, std::span<float> values) {
  if (dtype == DType::f32) return;
  for (float& value : values)
    value = dtype == DType::bf16 ? float{c10::BFloat16(value)} : float{c10::Half(value)};
}

// The parameters that the layers read, in order.
void list_reads(const std::vector<ProbeLayer>& layers, const Batch& batch, std::vector<int>& ids) {
  for (const ProbeLayer& layer : layers) {
    for (int i = 0; i < layer.repeat && layer.when.holds(batch); ++i) {
      for (const auto& [name, id] : layer.params) ids.push_back(id);
      ids.insert(ids.end(), layer.reads.begin(), layer.reads.end());
      list_reads(layer.layers, batch, ids);
    }
  }
}

}  // namespace

ProbePasses::ProbePasses(const ProbeSpec& spec, const Weights& weights) : spec_(spec) {
  for (size_t id = 0; id < weights.size(); ++id) {
    std::vector<float> values = weights[id];
    round_to(spec.parameters[id].dtype, values);
    steps_.emplace_back(std::move(values));
  }
}

ProbePasses::Result ProbePasses::compute(const Batch& batch, std::optional<float> scale) const {
  std::vector<int> reads;
  list_reads(spec_.layers, batch, reads);
  std::vector<float> rows = probe_numbers(batch, "start");
  std::vector<float> inputs;  // Of each step, end to end.
  for (const int id : reads) {
    inputs.insert(inputs.end(), rows.begin(), rows.end());
    steps_[id].forward(rows);
  }
  Result result{fused::probe_loss_and_slopes(rows, probe_numbers(batch, "target"))};
  result.gradients.resize(steps_.size());
  if (!scale) return result;

  for (float& slope : rows) slope *= *scale;
  for (size_t step = reads.size(); step-- > 0;) {
    const ParameterSpec& parameter = spec_.parameters[reads[step]];
    std::vector<float> term = steps_[reads[step]].backward(
        std::span(inputs).subspan(step * rows.size(), rows.size()), rows);
    if (!parameter.trainable) continue;
    round_to(parameter.dtype, term);
    std::optional<std::vector<float>>& sum = result.gradients[reads[step]];
    if (sum) {
      for (size_t i = 0; i < term.size(); ++i) term[i] += (*sum)[i];
      round_to(parameter.dtype, term);
    }
    sum = std::move(term);
  }
  return result;
}

}  // namespace shardsim::models
