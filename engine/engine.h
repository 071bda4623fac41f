// ZeRO-3 training for any torch::nn::Module.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "engine/config.h"
#include "engine/platform/platform.h"

namespace torch::nn {
class Module;
}

namespace shardsim {

// The same on every rank.
struct StepResult {
  double loss = 0;           // The mean over ranks and micro-batches.
  double gradient_norm = 0;  // Before clipping.
  bool skipped = false;      // A gradient was not finite, so nothing was changed.
};

// Trains one rank's copy of a model, of which the rank stores only a shard.
//
// The model needs no changes. Its parameters keep their shapes and lose their storage. Inside the
// functions given to the engine, an operator that touches a parameter waits for its gather;
// anywhere else, and for a write anywhere, it throws an error that names the parameter.
//
// Every call is collective: all ranks make the same calls, and touch the same parameters in the
// same order, except inside a leaf (engine/leaf.h). One thread uses an engine. A call out of
// order throws std::logic_error and changes nothing. Any other exception leaves the ranks out of
// step, so it ends the job, and the engine can then only be destroyed.
class Engine {
 public:
  // Shards the model, whose parameters are fp32 and on the CPU. All ranks take rank 0's parameters
  // and buffers. The shards end with the engine: keep what you need through `with_gathered`.
  Engine(std::shared_ptr<torch::nn::Module> model, const EngineConfig& config,
         const Platform& platform);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // One micro-batch: calls `loss`, which returns one element, and accumulates its gradients.
  // Returns this rank's loss.
  double forward_backward(const std::function<at::Tensor()>& loss);

  // Clips and applies the gradients, after `accumulation_steps` micro-batches.
  StepResult step();

  // Calls `forward` without gradients.
  void evaluate(const std::function<void()>& forward);

  // Calls `read` with these parameters whole and readable, also through raw pointers.
  void with_gathered(const std::vector<at::Tensor>& parameters, const std::function<void()>& read);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shardsim
