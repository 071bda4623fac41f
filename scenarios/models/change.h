// Model surgery as data: a plan that a target carries out, and that the checks follow.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "scenarios/models/model_spec.h"
#include "support/random.h"

namespace shardsim::models {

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

// With which an operation writes its plan. That starts as one that changes nothing.
class Planner {
 public:
  using Draw = std::function<double(Random&)>;

  // The operation's name and place are for errors.
  Planner(const ModelSpec& model, std::string_view operation, formats::Location location,
          Random random);

  // Of the new model. Throws InputError for a probe.
  CausalLmSpec& language_model();
  // After the new model's parameters have changed: each is the old one of its name, if any.
  void keep_by_name();
  // Of a parameter, or of all those in a module.
  void set_trainable(const std::string& name, bool trainable);
  std::function<std::vector<float>()> seeded(const ParameterSpec& parameter, int64_t numel,
                                             const Draw& draw) const;
  // A user may write a name as PEFT shows it.
  std::string own_spelling(const std::string& name) const;

  [[noreturn]] void fail_unknown(const std::string& name, std::string_view kind) const;
  [[noreturn]] void fail(const std::string& cause) const;

  const ModelSpec& before;
  const Positions old_position;
  Plan plan;

 private:
  std::string_view operation_;
  formats::Location location_;
  Random random_;
};

// All that changes have made of a model but its values, as JSON, and the way back from it.
std::string structure_of(const ModelSpec& spec);
ModelSpec with_structure(ModelSpec original, const formats::Value& structure);

}  // namespace shardsim::models
