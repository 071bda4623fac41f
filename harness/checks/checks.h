// The checks. They read observations, and never a target's insides. One file holds each.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "harness/checks/quantized_blocks.h"
#include "harness/checks/results.h"
#include "harness/observations/observation.h"
#include "harness/reference/reference.h"
#include "scenarios/job.h"
#include "scenarios/models/change.h"

namespace shardsim::harness {

// `buffers`, `error` and `collectives`: what the simulator caught, traced to its cause.
void check_incidents(const Job& job, const Observation& observed, Results& results);

// `weights`: the shards add up to rank 0's model.
void check_initial_weights(const Job& job, const models::Weights& given, const State& observed,
                           Results& results);

// `weights`: every operator on every rank computes with exactly the current weights. Where messages
// are quantized whole, it is within what that can do.
class WeightsCheck final : public UseListener {
 public:
  // `current` is what a pass should compute with. All three must outlive this.
  WeightsCheck(const Job& job, const models::Weights& current, QuantizedBlocks& blocks);

  void on_use(int rank, int parameter, const ParameterUse& use) override;
  void on_quantized(int rank, const QuantizedMessage& message) override {
    blocks_.record(job_, rank, message, weights_);
  }
  void report(Results& results) const;

 private:
  struct WrongUse {
    int parameter = 0;
    std::string message;
  };
  struct Rank {
    int64_t uses = 0;
    std::optional<WrongUse> first_wrong;
  };

  const Job& job_;
  const models::Weights& weights_;
  QuantizedBlocks& blocks_;
  std::vector<std::vector<uint16_t>> narrowed_;
  std::vector<ConstElements> current_;  // In each parameter's type.
  std::vector<Rank> ranks_;
};

// `gradients`: each rank's losses. Undecided if the reference itself diverges.
void check_losses(const Job& job, const ReferencePass& expected, const Observation& observed,
                  Results& results);
// True, and undecided, if it does.
bool check_divergence(const Job& job, const ReferencePass& expected, Results& results);
// `gradients`: the reduced gradients, their norm and the step's loss. A gradient may be other than
// finite only where the reference overflows, or may.
void check_gradients(const Job& job, const ReferencePass& expected, double loss_scale,
                     const Observation& observed, Results& results);

// `gradients`, for a target with operators of its own: each rank's loss and gradients are near the
// reference's, whose mean loss it returns. It cannot be checked where the second gives a reason.
double check_arithmetic(const Reference& reference, const models::Weights& weights,
                        double loss_scale, const Observation& observed, Results& results);
std::string why_arithmetic_differs(const Job& job);
double arithmetic_loss_bound(const Job& job, double loss);

// `update`: the skip, the learning rate, the loss scale and the new state follow from the old state
// and the observed gradients. Undecided where the exact update leaves the range of fp32, in which
// alone the bounds hold.
void check_update(const Job& job, const State& before, const Observation& observed, int jobs,
                  Results& results);

// `update`: a new engine has the loss scale that it was given.
void check_initial_scale(const Job& job, const State& state, Results& results);

// After a wrong step on which the loss scale grew: says so, if the norm is what the new scale would
// give. A wrong norm has no parameter, so the first weight that it spoiled is named instead.
void blame_scale_growth(const Job& job, const State& before, const Observation& observed, int jobs,
                        Results& results);

inline constexpr const char* every_step_skipped =
    "every step overflowed and was skipped, so no update was checked";

inline constexpr const char* lost_edit =
    "an edit did not reach the master weights, so the next step undoes it";

struct Surgery {
  const models::ModelSpec& model_before;
  const State& before;
  const models::Plan& plan;
  const models::Weights& values;
};

// `surgery`: the new state is the old one with the plan carried out on whole values.
void check_surgery(const Job& job, const Surgery& surgery, const Observation& observed,
                   Results& results);

// `resume`: a save changes nothing, and a restart restores exactly what was saved.
void check_unchanged_by_save(const Job& job, const State& before, const Observation& observed,
                             Results& results);
void check_restored(const Job& job, const State& saved, const Observation& observed,
                    Results& results);

// `resume`: a step that is taken again from the same state and at the same size gives the same
// bits.
class RepeatCheck {
 public:
  void on_step(const Job& job, const State& before, const Observation& observed, Results& results);

 private:
  std::map<std::string, std::string> results_;  // By all that decides a step.
};

// `memory`: the live-parameter budget was kept, and ranks hold no more than their state.
void check_memory(const Job& job, const State& state, const Observation& observed,
                  Results& results);
// `memory`: a job that has ended holds nothing.
void check_memory_returned(const Job& job, const Observation& observed, Results& results);

// `export`: the folder's tensors are the live ones, in name, shape and value. An adapter must
// turn the base that it names, or else the `original` model, into the live one.
void check_export(const Job& job, const models::ModelSpec& original, const models::Weights& live,
                  const std::filesystem::path& folder, Results& results);

}  // namespace shardsim::harness
