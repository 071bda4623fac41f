// What a target shows of a run. Lists by parameter follow Job::parameters(), as that is
// after the operation.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "engine/platform/observer.h"
#include "engine/platform/signature.h"
#include "harness/observations/step_traffic.h"
#include "scenarios/models/parameter_spec.h"
#include "scenarios/scenario.h"
#include "sim/faults/fault.h"
#include "sim/incident.h"
#include "sim/journal.h"
#include "sim/memory_usage.h"
#include "sim/traffic.h"

namespace shardsim::harness {

using scenarios::Job;
using scenarios::Operation;
using scenarios::Scenario;
using scenarios::Timeline;

// Empty where the optimizer has no such moment, or has not updated the parameter yet.
struct OptimizerState {
  std::vector<float> first_moment;
  std::vector<float> second_moment;
  int64_t updates = 0;
  std::map<std::string, std::vector<float>> others;  // Of an optimizer that the reference lacks.
};

// What the engine says that a parameter is.
struct Declaration {
  Shape shape;
  DType dtype = DType::f32;
  bool trainable = false;

  bool operator==(const Declaration&) const = default;
};

// The whole job, put together from the ranks' shards. An element that no rank holds is NaN.
struct State {
  models::Weights weights;  // The masters, where there are any.
  std::vector<OptimizerState> optimizer;
  std::vector<std::optional<Declaration>> declared;
  std::set<std::string> surplus;             // Parameters that the job should not have.
  std::vector<models::BufferBytes> buffers;  // By rank. Empty if the job has none.

  Progress progress;  // Rank 0's.
  uint64_t cursor = 0;
  std::string structure;  // As models::structure_of gives it.
};

// The parameters that a rank asked for together, as positions in the job's list.
struct Request {
  Phase phase = Phase::forward;
  std::vector<int> parameters;
  std::string place;  // The line that asked, where that is known: "train.py:19".

  bool operator==(const Request& other) const {
    return phase == other.phase && parameters == other.parameters;
  }
};

// What a rank's engine returned from a step.
struct StepSummary {
  double loss = 0;
  double gradient_norm = 0;
  bool skipped = false;
  double learning_rate = 0;
  double loss_scale = 1;
};

// The moment when a rank had the most gathered beyond what it had asked for.
struct CachePeak {
  int64_t bytes = 0;
  int parameter = 0;  // The one in use.
};

// A collective, as one member started it.
struct Started {
  Signature signature;
  RankGroup group;
  sim::Traffic traffic;

  bool operator==(const Started&) const = default;
  void serialize(auto& archive) { archive(signature, group, traffic); }
};

// By parameter. Nothing for one that has none.
using Gradients = std::vector<std::optional<std::vector<float>>>;

// Parameters that were saved without their elements.
struct EmptySave {
  std::string file;
  std::string stack;
  std::vector<std::pair<std::string, Shape>> parameters;
};

// How far a tensor of a script lies from its counterpart, which the rank has computed or kept.
struct Difference {
  enum class Kind {
    exact,
    operation,  // One lies between equal inputs and this.
    pass,       // Any number may.
  };

  Kind kind = Kind::exact;
  std::string parameter;
  std::string message;
  DType dtype = DType::f32;  // The narrowest on the way.
  int64_t numel = 0;
  // As norms.
  double distance = 0;
  double expected = 0;
  double noise = 0;  // How far the counterpart moves if its inputs move by a rounding.
  double ratio = 0;  // If it is close to a multiple of its counterpart.
};

struct Comparisons {
  int64_t count = 0;
  std::vector<Difference> differences;  // The others were equal.
};

// One range of one part of a parameter's state, as each rank that holds it has it.
struct Replicas {
  using Place = std::tuple<int, std::string, int64_t>;  // The parameter, the part and the offset.

  struct Version {
    std::vector<float> values;
    std::vector<int> ranks;
  };

  std::vector<Version> versions;
};

// What a rank has sent for the gradient norm: the sum of squares of its shards of some parameters.
struct NormTerm {
  std::vector<int> parameters;
  double value = 0;
  DType dtype = DType::f32;
};

// A whole parameter, as a rank has read it inside a step.
struct WholeRead {
  int parameter = 0;
  bool is_master = false;
  uint64_t checksum = 0;  // Of its values in fp32.
};

struct RankObservation {
  std::vector<double> losses;        // Of its micro-batches.
  std::vector<Gradients> gradients;  // Of the same, before their reduction. See Conventions.
  std::vector<NormTerm> norm_terms;  // Only beside stand-ins.
  StepSummary summary;
  std::vector<Request> requests;
  std::vector<WholeRead> reads;
  std::vector<Started> trace;  // Only if it was asked for.
  CachePeak cache_peak;
  std::bitset<32> events;  // By Event.
  // Afterwards.
  Progress progress;
  sim::MemoryUsage memory;
  models::BufferBytes buffers;

  // Of a script.
  int64_t saved_files = 0;
  std::optional<EmptySave> empty_save;     // The first.
  std::vector<std::string> stale_masters;  // Parameters whose shard is not that of their master.
  std::map<std::string, Comparisons> comparisons;     // By check.
  std::map<int, std::pair<int64_t, int64_t>> ranges;  // By parameter: the elements that it holds.

  bool finished = false;  // It got to the end of the operation.
  std::string error;      // With which it stopped, there or at its next collective.
};

// What a job has done since it was last observed.
enum class Activity {
  build,       // The model.
  initialize,  // The engine, where that comes after the model.
  step,
  evaluation,
  change,
  export_model,
  save,
  load,
  inspection,  // A load without faults, only to see what a checkpoint holds.
  end,
  script,         // A script has run on to its next pause.
  before_update,  // It has paused just before an update.
};

// What a script's engine says of itself, or what the script did to it.
struct ScriptFacts {
  struct Loader {
    int64_t batches = 0;
    std::string place;    // Of the loop, on a line of its own.
    bool is_cut = false;  // That would have gone on to the last batch.
  };
  // What a rank has made of a whole gradient, to put in its place.
  struct Orthogonalized {
    int rank = 0;
    std::vector<float> gradient;
    std::vector<float> update;
  };

  double loss = 0;  // Of a step.
  // Trainable parameters, each with the line that added it, if that is known.
  std::vector<std::pair<std::string, std::string>> outside_the_optimizer;
  std::map<int, Loader> loaders;  // By rank, the last that it has trained from.
  // By parameter.
  std::vector<bool> steps;                       // It takes part in the next step.
  std::vector<bool> is_replayed;                 // Its update is judged by its optimizer's class.
  std::vector<std::optional<double>> due_rates;  // By the schedule, if there is one.
  bool counts_steps = false;                     // It has a `Progress`.
  std::vector<std::vector<int64_t>> batches;     // Of a step, by rank: checksums of its inputs.
  std::map<size_t, std::vector<Orthogonalized>> orthogonalized;  // For each that should be.
  std::optional<Gradients> unedited;  // The reduced gradients, if the script then changed them.
  bool edited_gradients = false;      // Before they were complete.
  bool has_unseen_sum = false;        // Of floats over ranks, so far, that is no model's gradient.
  bool hides_uses = false;            // They followed from weights that no state shows.
};

struct Observation {
  bool has_fault_that(sim::Promise promise) const {
    return std::ranges::count(fired, promise, &sim::FiredFault::promise) > 0;
  }
  bool is_complete() const { return incidents.empty() && !has_fault_that(sim::Promise::stop); }
  bool shows_state() const {
    return !state.declared.empty() && activity != Activity::evaluation &&
           activity != Activity::export_model && activity != Activity::end &&
           activity != Activity::script;
  }

  Activity activity = Activity::build;
  // If there are any, the job has stopped, and only the ranks' requests and errors, and
  // the fired faults, mean anything.
  std::vector<sim::Incident> incidents;
  std::vector<RankObservation> ranks;
  std::vector<sim::FiredFault> fired;  // The faults that fired.
  sim::Traffic traffic;
  int stand_ins = 0;                                          // Ranks that did not really run.
  int64_t collectives = 0;                                    // Summed over ranks.
  std::shared_ptr<const std::vector<sim::Journal>> journals;  // By rank. Null for real processes.
  State state;
  // Of a step: times its loss scale, and not clipped. Nothing for a parameter that no rank used.
  Gradients gradients;
  std::map<Replicas::Place, Replicas> replicas;
  ScriptFacts script;
  std::vector<StepTraffic> reported_traffic;  // By a framework's rank 0.
};

// Over all ranks' micro-batches.
inline double mean_loss_of(const Job& job, const Observation& observed) {
  double sum = 0;
  double count = 0;
  for (const int rank : job.real_ranks()) {
    for (const double loss : observed.ranks[rank].losses) {
      sum += job.copies_of(rank) * loss;
      count += job.copies_of(rank);
    }
  }
  return sum / count;
}

// What each member of a gather quantizes at once, where that runs across parameters: its shard of
// each of these, end to end.
struct QuantizedMessage {
  std::vector<std::string> parameters;
  std::vector<int64_t> shard_numels;
  int64_t block_numel = 0;
  bool of_secondary_shards = false;
};

// Told, from any thread, that one more micro-batch has been computed.
using Tick = std::function<void()>;

// Gathered weights are too many to keep, so they are shown as they are used.
class UseListener {
 public:
  virtual ~UseListener() = default;

  // Ranks call this at the same time, each from one thread.
  virtual void on_use(int rank, int parameter, const ParameterUse& use) = 0;
  virtual void on_quantized(int /*rank*/, const QuantizedMessage& /*message*/) {}
};

}  // namespace shardsim::harness
