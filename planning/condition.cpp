#include "planning/hazards.h"

#include <mpParser.h>
#include <map>
#include <set>

#include "scenarios/models/lora_spec.h"
#include "support/text.h"

namespace shardsim::planning {

std::vector<std::string> parameters_where(const formats::Value& condition, const FullSizeJob& job,
                                          const Estimate& estimate) {
  std::map<std::string, mup::Value> variables;
  const auto set = [&]<typename Type>(const char* name, Type value) {
    if constexpr (std::is_same_v<Type, DType>) {
      variables[name] = std::string(name_of(value));
    } else {
      // A double holds any count of elements exactly.
      variables[name] =
          static_cast<std::conditional_t<std::is_same_v<Type, bool>, bool, double>>(value);
    }
  };
  set("dp", job.dp());
  set("hpz", job.config().zero.hpz);
  set("qwz", job.quantizes_weights());
  set("qgz", job.quantizes_gradients());
  set("model_dtype", job.training.dtype);
  set("dynamic_loss_scale", job.config().precision.loss_scale.dynamic);
  set("reduce_bucket_size", job.config().zero.reduce_bucket_numel);
  set("lora", static_cast<bool>(job.model.spec.lora));
  set("sharded_init", job.training.sharded_init.value_or(true));

  const std::set<std::string> experts(job.model.experts.begin(), job.model.experts.end());
  std::vector<std::string> names;
  try {
    mup::ParserX parser(mup::pckALL_NON_COMPLEX);
    parser.SetExpr(condition.text());
    for (size_t p = 0; p < job.model.parameters().size(); ++p) {
      const models::ParameterSpec& parameter = job.model.parameters()[p];
      const engine::Layout layout = job.layout_of(parameter.numel());
      set("numel", layout.numel);
      set("dims", parameter.shape.size());
      set("dtype", parameter.dtype);
      set("shard_numel", layout.shard_numel());
      set("secondary_numel", layout.secondary_numel());
      set("padding", layout.padding_numel());
      set("trainable", parameter.trainable);
      set("frozen", !parameter.trainable);
      set("gets_gradient", estimate.gets_gradient[p]);
      set("expert", experts.contains(parameter.name));
      set("module_to_save", parameter.name.find(models::copy_infix) != std::string::npos);
      if (p == 0) {
        for (auto& [name, value] : variables) parser.DefineVar(name, mup::Variable(&value));
      }
      if (parser.Eval().GetBool()) names.push_back(parameter.name);
    }
  } catch (const mup::ParserError& error) {
    condition.fail(concat("'", condition.key(), "' is no condition: ", error.GetMsg()));
  }
  return names;
}

}  // namespace shardsim::planning
