#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <algorithm>

#include "harness/reference/blocks.h"
#include "harness/reference/reference.h"

namespace shardsim::harness {

float reference_rounding(DType dtype, float value) {
  if (dtype == DType::bf16) return c10::BFloat16(value);
  return dtype == DType::f16 ? static_cast<float>(c10::Half(value)) : value;
}

std::optional<models::Weights> computing_weights(const Job& job, const models::Weights& masters) {
  const auto is_fp32 = [](const models::ParameterSpec& parameter) {
    return parameter.dtype == DType::f32;
  };
  if (!job.quantizes_weights() && std::ranges::all_of(job.parameters(), is_fp32)) {
    return std::nullopt;
  }
  models::Weights weights = masters;
  for (size_t p = 0; p < weights.size(); ++p) {
    const DType dtype = job.parameters()[p].dtype;
    for (float& value : weights[p]) value = reference_rounding(dtype, value);
    if (!job.quantizes_weights() || job.conventions.quantizes_messages) continue;
    pass_through_quantizer(job, weights[p], 128);
    for (float& value : weights[p]) value = reference_rounding(dtype, value);
  }
  return weights;
}

}  // namespace shardsim::harness
