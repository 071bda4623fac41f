// What one rank has moved in a step, and what its models have called for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shardsim::harness {

// A collective, as far as its cost goes.
struct Transfer {
  enum class Kind {
    gather,
    reduction,
    control,  // A scalar, a flag or a list of numbers, by which ranks agree.
  };

  Kind kind = Kind::control;
  int ranks = 1;
  int64_t bytes = 0;   // Of the whole message: a gather's output, or a reduction's input.
  std::string origin;  // Its purpose, or the function that started it.
};

// Parameters that travel together.
struct ShardedUnit {
  int64_t shard_numel = 0;
  int64_t gathered_element_bytes = 0;
  int64_t reduced_element_bytes = 0;  // 0 if it is frozen.
  // How often a module that needs it was about to run.
  int64_t forward_fetches = 0;
  int64_t backward_fetches = 0;
  bool is_gathered_after_update = false;
};

struct TrafficDemand {
  std::vector<ShardedUnit> units;
  int shard_ranks = 1;
  int hpz = 1;
  bool gathers_in_passes = true;
  bool quantizes_weights = false;
  bool quantizes_gradients = false;
  int64_t forward_passes = 0;
  int64_t backward_passes = 0;  // That end in a reduction.
  int64_t bucket_numel = 1;
  int64_t messages_per_bucket = 1;
  int64_t checks_per_bucket = 0;  // Messages in which the ranks compare what it holds.
  int64_t cuts = 0;            // Where the owner changes within a flat buffer, a message may end.
  int64_t gradient_types = 1;  // Each travels apart.
  int64_t flat_groups = 1;     // That the optimizer takes a norm of, one by one.
};

struct StepTraffic {
  std::vector<Transfer> transfers;
  std::vector<TrafficDemand> models;
  bool is_regular = true;  // Each pass has asked for what the one before it did, in that order.
};

}  // namespace shardsim::harness
