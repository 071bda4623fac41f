#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "support/dtype.h"
#include "support/shape.h"

namespace shardsim::models {

// A parameter as a model declares it. Lists of them follow the order of the model's modules.
struct ParameterSpec {
  enum class Fill { random, zeros, ones };

  std::string name;
  Shape shape;
  std::vector<std::string> aliases;  // Its later names, if it is tied.
  DType dtype = DType::f32;
  bool trainable = true;
  Fill fill = Fill::random;  // For a model that has no stored weights.

  bool in_adapter = false;      // An adapter folder holds it, even if it is as in the base.
  bool frozen_by_lora = false;  // Merging the adapters will unfreeze it.

  int64_t numel() const { return numel_of(shape); }
  std::vector<std::string> names() const {
    std::vector<std::string> all{name};
    all.insert(all.end(), aliases.begin(), aliases.end());
    return all;
  }
};

// The flattened values of each parameter in such a list.
using Weights = std::vector<std::vector<float>>;

// Finds parameters in such a list, by any of their names.
class Positions {
 public:
  explicit Positions(std::span<const ParameterSpec> parameters) {
    for (int i = 0; i < std::ssize(parameters); ++i) {
      for (const std::string& name : parameters[i].names()) positions_.emplace(name, i);
    }
  }

  // -1 if there is none.
  int operator()(const std::string& name) const {
    const auto found = positions_.find(name);
    return found == positions_.end() ? -1 : found->second;
  }

 private:
  std::unordered_map<std::string, int> positions_;
};

// Whether a dotted name is `path`, or lies below it.
inline bool is_within(std::string_view name, std::string_view path) {
  return name.starts_with(path) && (name.size() == path.size() || name[path.size()] == '.');
}

}  // namespace shardsim::models
