// Comparisons of whole states, which several checks make.
#pragma once

#include "harness/checks/comparison.h"
#include "harness/observations/observation.h"

namespace shardsim::harness {

// Whether the engine holds just the job's parameters, each with its shape, type and trainability.
bool check_declarations(const Job& job, const State& state, Results& results);

// Every rank's counts of steps and loss scale, and the place in the data.
void check_position(const Job& job, const Observation& observed, const Progress& progress,
                    uint64_t cursor, Results& results);

// Exactly. The adjective says, in a finding, what the state should be: "restored".
void compare_optimizer_state(size_t parameter, std::string_view adjective,
                             const OptimizerState& found, const OptimizerState& expected,
                             Mismatches& wrong, bool with_count = true);

// All of the above, and the weights and the model's structure.
void check_same_state(const Job& job, const State& expected, const Observation& observed,
                      std::string_view adjective, Results& results);

// `what` ends the sentence "a module's buffer is not".
void check_buffers(const Job& job, const State& state, std::string_view what,
                   const std::function<models::BufferBytes(int rank)>& expected_of,
                   Results& results);

}  // namespace shardsim::harness
