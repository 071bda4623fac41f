#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "support/dtype.h"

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

// ZeRO++'s two lossy switches. A block is cut from one primary shard.
struct QuantizationConfig {
  static constexpr int64_t block_numel = 256;

  bool weights = false;    // qwZ: passes compute with weights that travelled in 8 bits.
  bool gradients = false;  // qgZ: gradients travel in 4 bits, inside the node and then across.
};

// The loss is multiplied by this, so that small gradients survive fp16. The default does nothing.
struct LossScaleConfig {
  static constexpr double maximum = 0x1p100;

  double initial = 1;
  // Halve it after `hysteresis` overflows, and double it after `window` steps without one.
  bool dynamic = false;
  int64_t window = 1000;
  int64_t hysteresis = 2;
  bool consecutive_hysteresis = false;  // Only overflows in a row count.
  double minimum = 1;                   // An overflow that would go below it is an error.
};

struct PrecisionConfig {
  // Of gradients on the wire, and of their sum over micro-batches. By default, each parameter's.
  std::optional<DType> communication;
  std::optional<DType> accumulation;
  LossScaleConfig loss_scale;
};

// DeepSpeed's WarmupLR, WarmupDecayLR and WarmupCosineLR. Each peaks at the optimizer's rate.
struct ScheduleConfig {
  enum class Kind { constant, warmup, warmup_decay, warmup_cosine };

  Kind kind = Kind::constant;
  int64_t warmup_steps = 1000;
  bool linear_warmup = false;  // Otherwise logarithmic.
  double initial_rate = 0;
  // Where the two that decay end.
  int64_t total_steps = 0;
  double final_rate = 0;
};

// A test scales these down, so that a small model crosses them.
struct SizeLimits {
  int64_t broadcast_bytes = int64_t{16} << 20;  // A longer one is sent in pieces.
  // A checkpoint has a checksum for each chunk of this size. The default is part of its format, so
  // one saved with another can only be loaded with that.
  int64_t chunk_bytes = int64_t{64} << 10;
};

struct EngineConfig {
  ZeroConfig zero;
  OptimizerConfig optimizer;
  int accumulation_steps = 1;
  double max_gradient_norm = 1;  // 0 turns clipping off.
  PrecisionConfig precision;
  QuantizationConfig quantization;
  ScheduleConfig schedule;
  double timeout_seconds = 600;  // For each collective.
  SizeLimits limits;

  // Throws std::invalid_argument, naming the setting.
  void validate(int ranks) const;
};

}  // namespace shardsim
