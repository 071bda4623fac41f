#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>

#include "engine/platform/platform.h"
#include "harness/observations/observation.h"
#include "scenarios/program.h"
#include "sim/faults/trigger.h"

namespace shardsim::harness {

// The target has no way to do what it was asked. The run ends as inconclusive, with this reason.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The target does not take the configuration. That is bad input, unless we drew it ourselves.
class RefusedConfig : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

// Something that can run a scenario's operations, one at a time, and show what happened. It keeps
// its own step, cursor and model, and after a restart has them from the checkpoint alone.
class Target {
 public:
  virtual ~Target() = default;

  // Builds and shards the model. Only rank 0 is given the weights.
  virtual Observation start(const models::Weights& weights) = 0;
  // Before each operation. A target that makes its engine only when one is needed does so here,
  // and may then cast parameters to the model's type.
  virtual std::optional<Observation> prepare(const Operation& /*next*/) { return std::nullopt; }
  virtual Observation train(UseListener& listener) = 0;
  virtual Observation evaluate(int64_t pass, UseListener& listener) = 0;
  // `position` is the change's in the program, and `values` is plan.values().
  virtual Observation change(int64_t position, const models::Plan& plan,
                             const models::Weights& values) = 0;
  // Throws InputError if the folder cannot be written.
  virtual Observation export_to(const std::filesystem::path& folder) = 0;
  virtual Observation save(const std::string& tag) = 0;
  // Ends the job, which must leave nothing allocated.
  virtual Observation stop() = 0;
  // After `stop`: begins a new job from a checkpoint.
  virtual Observation restart(const Operation& operation) = 0;
  // The same on one rank and without faults, to see what a checkpoint holds.
  virtual Observation inspect(const std::string& tag) = 0;
};

// Told, from any thread, that one more micro-batch has been computed.
using Tick = std::function<void()>;

struct EngineTargetOptions {
  int jobs = 1;
  Tick tick = [] {};
  // Called once on each rank of each job, to put something between its engine and the simulator.
  std::function<Platform(const Platform&)> wrap = std::identity();
  sim::Trigger::Survey survey;
  bool other_poison = false;  // Than the one that the seed picks.
  bool traces = false;        // Whether observations list the collectives.
  Device* device = nullptr;   // The one that the job names, which all the ranks share.
};

// Our engine on the simulator. The scenario must outlive it.
std::unique_ptr<Target> make_engine_target(const Scenario& scenario, EngineTargetOptions options);

}  // namespace shardsim::harness
