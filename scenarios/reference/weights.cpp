#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <algorithm>
#include <cmath>

#include "scenarios/reference/reference.h"

namespace shardsim::scenarios {
namespace {

// DeepSpeed's 8-bit quantizer, there and back.
void pass_through_quantizer(DType dtype, std::span<float> block) {
  float largest = 0;
  for (const float value : block) largest = std::max(largest, std::abs(value));
  float scale = 128 / largest;
  if (std::isinf(scale)) scale = 1;
  for (float& value : block) {
    const auto code = static_cast<float>(std::clamp(std::lrint(value * scale), -128L, 127L));
    value = reference_rounding(dtype, code * (1 / scale));
  }
}

}  // namespace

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
    if (!job.quantizes_weights()) continue;
    const auto take = [](std::span<float>& rest, int64_t numel) {
      const std::span<float> first = rest.first(std::min(numel, std::ssize(rest)));
      rest = rest.subspan(first.size());
      return first;
    };
    for (std::span<float> rest = weights[p]; !rest.empty();) {
      for (std::span<float> shard = take(rest, job.shard_numel(std::ssize(weights[p])));
           !shard.empty();) {
        pass_through_quantizer(dtype, take(shard, QuantizationConfig::block_numel));
      }
    }
  }
  return weights;
}

}  // namespace shardsim::scenarios
