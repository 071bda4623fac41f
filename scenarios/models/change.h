// Model surgery as data: what a scenario asks for, and the plan that follows from it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "scenarios/models/model_spec.h"
#include "support/random.h"

namespace shardsim::models {

struct ResizeEmbeddings {
  int64_t vocabulary = 0;
};
struct RebuildHead {};
struct AddLora {
  std::shared_ptr<const LoraConfig> config;
  std::filesystem::path folder;  // Empty for seeded values.
};
struct MergeLora {};
struct SetTrainable {
  std::vector<std::string> names;  // Of parameters or modules.
  bool trainable = false;
};
struct Edit {
  std::string parameter;
  float fill = 0;
  int rank = 0;
};

struct Change {
  std::variant<ResizeEmbeddings, RebuildHead, AddLora, MergeLora, SetTrainable, Edit> what;
  formats::Location location;
};

// From an item of a scenario's program, whose key is one of change_names().
Change parse_change(const formats::Value& entry);
formats::Names change_names();

// How a parameter of the changed model comes about.
struct Origin {
  enum class Action {
    none,
    resize,   // Its rows are cut off, or followed by `values`.
    assign,   // It gets `values`.
    merge,    // It takes in the adapter of `module` in the old model.
    measure,  // It gets the norms of the adapted weight of `module` in the new model.
  };

  int from = -1;  // The old parameter whose values it starts from, if any.
  // It is that very parameter, with its masters and optimizer state. Otherwise it is a new one.
  bool in_place = false;
  Action action = Action::none;
  // Rounded to the parameter's type. Made on demand, because a plan is also made just to be
  // checked.
  std::function<std::vector<float>()> values;
  int module = -1;
  int rank = 0;  // The only one that has the values.
};

struct Plan {
  ModelSpec after;
  std::vector<Origin> origins;  // For each of its parameters.
  std::vector<std::string> notes;

  // Each origin's values, where it has any.
  Weights values() const;
};

// Throws InputError if the change does not suit the model.
Plan plan_change(const ModelSpec& before, const Change& change, Random random);

// All that changes have made of a model but its values, as JSON, and the way back from it.
std::string structure_of(const ModelSpec& spec);
ModelSpec with_structure(ModelSpec original, const formats::Value& structure);

}  // namespace shardsim::models
