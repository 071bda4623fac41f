// What python/shardsim/watch.py shows of a rank.
#pragma once

#include "engine/platform/observer.h"
#include "harness/observations/recorder.h"
#include "harness/targets/python/channel.h"

namespace shardsim::harness::python {

// Passes on a phase, a use, a shard or a quantized message. False if it is none of these.
bool show_to(const Recording& recording, Observer& observer, int rank, const Message& message,
             const Channel& channel);

// It borrows from the message.
ParameterUse use_in(const Message& message, int rank);

// Notes that the rank is about to call a module, or has ended a pass.
void take_request(Recording& recording, int rank, const Message& message);

// Adds one more contribution to a gradient.
void accumulate(std::optional<std::vector<float>>& gradient, std::span<const float> more);

// Of the message that ends an operation: the losses, the step's summary and the progress.
void read_results(const Json& done, RankObservation& own);

}  // namespace shardsim::harness::python
