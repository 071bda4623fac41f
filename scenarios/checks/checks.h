// The checks. They read observations, and never a target's insides. One file holds each.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "scenarios/finding.h"
#include "scenarios/observation.h"
#include "scenarios/reference.h"
#include "scenarios/scenario.h"

namespace shardsim::scenarios {

// `buffers`, `error` and `collectives`: what the simulator caught, traced to its cause.
void check_incidents(const Scenario& scenario, const Observation& observed, Ledger& ledger);

// `weights`: the shards add up to rank 0's model.
void check_initial_weights(const Scenario& scenario, const models::Weights& given,
                           const State& observed, Ledger& ledger);

// `weights`: every operator on every rank computes with exactly the current weights.
class WeightsCheck final : public UseListener {
 public:
  WeightsCheck(const Scenario& scenario, const models::Weights& current)
      : scenario_(scenario), current_(current), ranks_(scenario.dp()) {}

  void on_use(int rank, int parameter, const ParameterUse& use) override;
  void report(Ledger& ledger) const;

 private:
  struct WrongUse {
    int parameter = 0;
    std::string message;
  };
  struct Rank {
    int64_t uses = 0;
    std::optional<WrongUse> first_wrong;
  };

  const Scenario& scenario_;
  const models::Weights& current_;
  std::vector<Rank> ranks_;
};

// `gradients`: each rank's losses. Undecided if the reference itself is not finite.
void check_losses(const Scenario& scenario, const ReferencePass& expected,
                  const Observation& observed, Ledger& ledger);
// `gradients`: the reduced gradients, their norm and the step's loss.
void check_gradients(const Scenario& scenario, const ReferencePass& expected,
                     const Observation& observed, Ledger& ledger);

// `update`: the new state follows from the old one and the observed gradients. Undecided where the
// exact update leaves the range of fp32, in which alone the bounds hold.
void check_update(const Scenario& scenario, const State& before, const Observation& observed,
                  int jobs, Ledger& ledger);

// `memory`: the live-parameter budget was kept, and ranks hold no more than their state.
void check_memory(const Scenario& scenario, const Observation& observed, Ledger& ledger);
// `memory`: a job that has ended holds nothing.
void check_memory_returned(const Scenario& scenario, const Observation& observed, Ledger& ledger);

// `export`: the folder's tensors are the live ones, in name, shape and value.
void check_export(const Scenario& scenario, const models::Weights& live,
                  const std::filesystem::path& folder, Ledger& ledger);

}  // namespace shardsim::scenarios
