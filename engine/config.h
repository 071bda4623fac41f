#pragma once

#include <cstdint>
#include <limits>

namespace shardsim {

// Each behaves as the PyTorch optimizer of that name.
enum class OptimizerKind { adamw, adam, sgd };

struct OptimizerConfig {
  OptimizerKind kind = OptimizerKind::adamw;
  double learning_rate = 1e-3;
  double weight_decay = 0;
  // Adam and AdamW.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  // SGD.
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;

  // How many values of state an element has.
  int moments() const {
    if (kind != OptimizerKind::sgd) return 2;
    return momentum != 0 ? 1 : 0;
  }
};

// These change speed and memory, never a result. Sizes count elements; defaults are DeepSpeed's.
struct ZeroConfig {
  // The ranks that share one set of secondary shards. It divides the number of ranks; 1 is off.
  int hpz = 1;
  int64_t reduce_bucket_numel = 500'000'000;
  int64_t prefetch_numel = 50'000'000;
  // Parameters up to the first size stay gathered, until together they would pass the second.
  int64_t persistent_parameter_numel = 100'000;
  int64_t persistent_total_numel = std::numeric_limits<int64_t>::max();
  // The most that is gathered besides persistent parameters and those in use.
  int64_t max_live_numel = 1'000'000'000;
  // A parameter stays gathered if fewer elements than this are used before it is used again.
  int64_t max_reuse_distance_numel = 1'000'000'000;
};

struct EngineConfig {
  ZeroConfig zero;
  OptimizerConfig optimizer;
  int accumulation_steps = 1;
  double max_gradient_norm = 1;  // 0 turns clipping off.

  // Throws std::invalid_argument, naming the setting.
  void validate(int ranks) const;
};

}  // namespace shardsim
