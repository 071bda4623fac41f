#pragma once

#include "engine/engine.h"
#include "scenarios/models/change.h"
#include "scenarios/models/model.h"

namespace shardsim::models {

// Carries out a plan on one rank's sharded model, through the engine's public calls. Collective.
// `values` is plan.values(), of which a rank uses only those that the plan gives to it.
void operate(Engine& engine, Model& model, const ModelSpec& before, const Plan& plan,
             const Weights& values, int rank);

}  // namespace shardsim::models
