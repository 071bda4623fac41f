#pragma once

namespace shardsim::scenarios {

// Where a target differs from our engine by design, and the checks have to follow it. Our engine
// has none of these. docs/deepspeed.md gives DeepSpeed's.
struct Conventions {
  // Its model is not the reference's, operator for operator. It shows each rank's own gradients.
  bool own_operators = false;
  // A gradient is rounded for the wire before it is averaged, and for the accumulator before it is
  // added. The norm may be summed in fp32.
  bool narrows_first = false;
  // A parameter that no rank used has a gradient of zeros, and is updated.
  bool updates_unused = false;
  // qwZ's blocks run across parameters, and a secondary shard is quantized a second time. qgZ is
  // DeepSpeed's.
  bool quantizes_messages = false;
  // The loss scale grows one clean step sooner.
  bool grows_scale_early = false;
  bool hides_memory = false;
  // Each rank may add up its own micro-batches, and a gradient may be divided in the wire's type.
  bool sums_locally = false;
  // What a gradient is then divided by before its sum over ranks, at least.
  double predivisor = 1;
  // It shows the gradient that the optimizer got, unscaled and clipped, and none in a skipped step.
  bool shows_applied = false;
  // Otherwise it clips Muon's update.
  bool clips_before_muon = false;
  // While it is built, its masters take a step without gradients.
  bool steps_when_built = false;
};

}  // namespace shardsim::scenarios
