#pragma once

#include "engine/coordinator.h"
#include "engine/engine.h"
#include "engine/optimizer.h"
#include "engine/reducer.h"

namespace shardsim {

// The parts of an engine. engine.cpp trains with them, and engine_surgery.cpp has the calls that
// change the model, or save and load it.
class Engine::Impl {
 public:
  Impl(std::shared_ptr<torch::nn::Module> model, const EngineConfig& settings,
       const Platform& platform);

  // Runs work in which an exception leaves the ranks out of step.
  void collectively(const std::function<void()>& work);

  // These throw std::logic_error.
  void require_usable() const;
  void require_between_steps(std::string_view call) const;

  // The tensors' ids, after adopting any that is new. -1 for one that is not the model's.
  std::vector<int> find(const std::vector<at::Tensor>& tensors);
  // The same, but that is an error, and so is a view.
  std::vector<int> find_parameters(std::string_view call, const std::vector<at::Tensor>& tensors);

  void begin_pass(engine::Pass pass);
  void report_phase(Phase phase) const;

  const EngineConfig config;
  Storage* storage;
  engine::Context context;
  engine::ModelLink link;
  engine::Coordinator coordinator;
  engine::Reducer reducer;
  engine::Optimizer optimizer;

  Progress progress;
  int micro_batches = 0;
  double loss_sum = 0;
  bool failed = false;
};

}  // namespace shardsim
