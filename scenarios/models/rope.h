#pragma once

#include <cstdint>
#include <vector>

#include "support/formats/value.h"

namespace shardsim::models {

// Rotary position embedding: pair i of a head turns by position * frequencies[i].
struct Rope {
  std::vector<float> frequencies;
  double amplitude = 1;
};

// From a config.json of transformers 4 (rope_theta, rope_scaling) or 5 (rope_parameters).
Rope parse_rope(const formats::Value& config, int64_t head_dim);

}  // namespace shardsim::models
