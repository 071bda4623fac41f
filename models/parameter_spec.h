#pragma once

#include <string>
#include <vector>

#include "support/shape.h"

namespace shardsim::models {

// A parameter as a model declares it. Lists of them follow the order of the model's modules.
struct ParameterSpec {
  enum class Fill { random, zeros, ones };

  std::string name;
  Shape shape;
  std::vector<std::string> aliases;  // Its later names, if it is tied.
  bool trainable = true;
  Fill fill = Fill::random;  // For a model that has no stored weights.

  int64_t numel() const { return numel_of(shape); }
};

// The flattened values of each parameter in such a list.
using Weights = std::vector<std::vector<float>>;

}  // namespace shardsim::models
