// ZeRO-3 training for any torch::nn::Module.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "engine/checkpoint.h"
#include "engine/config.h"
#include "engine/platform/platform.h"

namespace torch::nn {
class Module;
}

namespace shardsim {

// The same on every rank.
struct StepResult {
  double loss = 0;           // The mean over ranks and micro-batches.
  double gradient_norm = 0;  // Before clipping, and without the loss scale.
  bool skipped = false;      // A gradient was not finite, so no weight was changed.
  double learning_rate = 0;
  double loss_scale = 1;  // The one that this step's gradients had.
};

// Trains one rank's copy of a model, of which the rank stores only a shard.
//
// The model needs no changes. Its parameters keep their shapes and lose their storage. Inside the
// functions given to the engine, an operator that touches a parameter waits for its gather;
// anywhere else, and for a write outside `edit`, it throws an error that names the parameter.
//
// Every call that is not const is collective: all ranks make the same calls, and touch the same
// parameters in the same order, except inside a leaf (engine/leaf.h). One thread uses an engine.
// A call out of order or with a wrong argument throws std::logic_error and changes nothing, and so
// does a CheckpointError. An exception from anywhere else leaves the ranks out of step, so it ends
// the job, and the engine can then only be destroyed.
class Engine {
 public:
  // Shards the model, whose parameters are fp32, bf16 or fp16, and on the platform's device, or
  // else on the CPU. All ranks take rank 0's parameters and buffers. The shards end with the
  // engine.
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

  // A whole fp32 copy of the parameter, on its device: of its master weights, if it is 16-bit and
  // has been trained.
  at::Tensor master_weights(const at::Tensor& parameter);

  // The calls from here to `load` are for between steps.

  // Calls `write` on every rank with these parameters whole and writable. All ranks then take the
  // values of `source_rank`. Optimizer state stays, as do the masters of unchanged elements.
  void edit(const std::vector<at::Tensor>& parameters, const std::function<void()>& write,
            int source_rank = 0);

  // Changes a parameter's first extent in place, so whatever is tied to it follows. Kept rows keep
  // their masters and optimizer state. Added rows are rank 0's `added_rows`, or zeros.
  void resize(const at::Tensor& parameter, int64_t rows, const at::Tensor& added_rows = {});

  // Shards the parameters that the model has gained, from rank 0's values, and drops those that it
  // has lost. Each step begins with this. To never hold a whole model, give the engine an empty
  // module, and call it after adding each part.
  void synchronise();

  // Writes a checkpoint to the platform's storage. It replaces one in that folder atomically. The
  // metadata is rank 0's.
  void save(const std::filesystem::path& folder, const CheckpointMetadata& metadata = {});

  // Restores one that was saved from the same model, at any number of ranks and any hpZ.
  CheckpointMetadata load(const std::filesystem::path& folder);

  const Progress& progress() const;
  // Shows this rank's part of every parameter, as an Observer sees it after a step.
  void visit_shards(const std::function<void(const ShardView&)>& visit) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shardsim
