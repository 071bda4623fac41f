// The part of `gradients` for a target with operators of its own.
#pragma once

#include "harness/checks/check.h"
#include "harness/reference/reference.h"

namespace shardsim::harness {

// Each rank's loss and gradients are near the reference's, whose mean loss this returns.
double check_arithmetic(const Reference& reference, const models::Weights& weights,
                        double loss_scale, const Observation& observed, Results& results);
// Why they cannot be compared. Empty if they can.
std::string why_arithmetic_differs(const Job& job);
double arithmetic_loss_bound(const Job& job, double loss);

}  // namespace shardsim::harness
