#include "harness/targets/python/script_engine.h"

#include "harness/targets/python/deepspeed_job.h"
#include "harness/targets/python/names.h"

namespace shardsim::harness::python {
namespace {

DType dtype_in(const Json& name) {
  return named(name.get<std::string>(), DType::f16);
}

OptimizerConfig read_optimizer(const Json& settings) {
  OptimizerConfig config{.learning_rate = settings.at("lr"),
                         .weight_decay = settings.at("weight_decay")};
  if (settings.contains("betas")) {
    config.kind = settings.at("decouples") ? OptimizerKind::adamw : OptimizerKind::adam;
    config.beta1 = settings["betas"].at(0);
    config.beta2 = settings["betas"].at(1);
    config.epsilon = settings.at("eps");
  } else {
    config.kind = OptimizerKind::sgd;
    config.momentum = settings.at("momentum");
    config.dampening = settings.at("dampening");
    config.nesterov = settings.at("nesterov");
  }
  return config;
}

}  // namespace

ScriptEngine read_engine(const Json& description, Topology topology) {
  ScriptEngine engine{{.topology = topology, .conventions = deepspeed_conventions()}};
  EngineConfig& config = engine.job.config;
  config.zero.hpz = description.at("hpz");
  config.max_gradient_norm = description.at("clipping");
  config.precision.communication = dtype_in(description.at("communication"));
  config.precision.accumulation = dtype_in(description.at("accumulation"));
  config.quantization.weights = description.at("quantizes_weights");
  for (const Json& parameter : description.at("parameters")) {
    const models::ParameterSpec& spec =
        models::parameters_of(engine.job.model)
            .emplace_back(models::ParameterSpec{.name = parameter.at("name"),
                                                .shape = parameter.at("shape"),
                                                .dtype = dtype_in(parameter.at("dtype")),
                                                .trainable = parameter.at("trainable")});
    if (parameter.at("persists")) ++engine.persistent;
    const Json& settings = parameter.at("optimizer");
    engine.job.optimizers.push_back(settings.is_null() ? OptimizerConfig()
                                                       : read_optimizer(settings));
    if (!parameter.at("is_held")) {
      if (spec.trainable) engine.outside_the_optimizer.push_back(spec.name);
    } else if (settings.is_null()) {
      engine.unknown_optimizer = description.at("optimizer");
    }
  }
  return engine;
}

}  // namespace shardsim::harness::python
