// A script's ZeRO-3 engine, as python/shardsim/launch/engine.py describes it.
#pragma once

#include "harness/targets/python/channel.h"
#include "scenarios/job.h"

namespace shardsim::harness::python {

struct ScriptEngine {
  Job job;                                         // Its model is only a list of parameters.
  std::vector<std::string> outside_the_optimizer;  // Trainable parameters.
  int64_t persistent = 0;                          // How many stay gathered between steps.
  std::string unknown_optimizer;                   // Its name, if the reference has no such one.
};

ScriptEngine read_engine(const Json& description, Topology topology);

}  // namespace shardsim::harness::python
