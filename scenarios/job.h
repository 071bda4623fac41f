#pragma once

#include <algorithm>
#include <map>

#include "engine/config.h"
#include "engine/platform/communicator.h"
#include "scenarios/conventions.h"
#include "scenarios/dataset.h"
#include "scenarios/models/batch.h"
#include "scenarios/models/buffer_spec.h"
#include "scenarios/models/model_spec.h"

namespace shardsim::scenarios {

// What an engine allows inside a step.
enum class MidStepCall { evaluate, gather, read_masters };

// A training job as it stands at one point of a scenario's program.
struct Job {
  uint64_t seed = 0;
  Topology topology;
  EngineConfig config;
  int64_t micro_batch_size = 1;
  models::ModelSpec model;
  bool sharded_init = false;
  bool recompute = false;
  bool is_flat = false;  // Its parameters share their storage when the engine gets them.
  Dataset data;
  std::vector<models::BufferSpec> buffers;
  std::vector<MidStepCall> after_micro_batch;

  std::string device = "cpu";  // As LibTorch names it. The reference computes there too.
  bool sums_on_the_wire =
      false;  // As NCCL and Gloo do: in any order, and each sum rounded to its type.
  // As compiled Adams do: they take the betas in fp32, and subtract them and their powers from 1.
  bool rounds_betas = false;
  Conventions conventions;
  // A script has its own model, schedule and data, so only its parameters are known.
  bool is_script = false;
  // By parameter, for a script's next step. Otherwise it is empty, and `config` decides.
  std::vector<OptimizerConfig> optimizers;
  // By parameter and rank, the elements that a framework's ranks hold. Otherwise shards are equal.
  std::vector<std::map<int, std::pair<int64_t, int64_t>>> ranges;
  // By real rank: how many train on its data, itself included. Empty if every rank is real.
  std::map<int, int> stands_for;

  int64_t step = 0;     // The next one.
  uint64_t cursor = 0;  // Its first sample.

  int dp() const { return topology.ranks; }
  int copies_of(int rank) const { return stands_for.empty() ? 1 : stands_for.at(rank); }
  std::vector<int> real_ranks() const {
    std::vector<int> ranks;
    ranks.reserve(stands_for.empty() ? dp() : stands_for.size());
    for (const auto& [rank, copies] : stands_for) ranks.push_back(rank);
    for (int rank = 0; stands_for.empty() && rank < dp(); ++rank) ranks.push_back(rank);
    return ranks;
  }
  const std::vector<models::ParameterSpec>& parameters() const {
    return models::parameters_of(model);
  }
  bool quantizes_weights() const { return config.quantization.weights && dp() > 1; }
  bool quantizes_gradients() const { return config.quantization.gradients && dp() > 1; }
  int64_t shard_numel(int64_t numel) const { return (numel + dp() - 1) / dp(); }

  // Whether an overflow is part of normal training, and not a sign that it has diverged.
  bool uses_fp16() const {
    return config.precision.communication == DType::f16 ||
           config.precision.accumulation == DType::f16 ||
           std::ranges::count(parameters(), DType::f16, &models::ParameterSpec::dtype) > 0;
  }

  // In so many micro-batches of all ranks.
  uint64_t samples_in(int64_t micro_batches) const {
    return uint64_t{1} * micro_batches * dp() * micro_batch_size;
  }

  void advance(int64_t steps) {
    step += steps;
    cursor += samples_in(steps * config.accumulation_steps);
  }

  // Throws InputError unless the tokens of the next micro-batches are in the vocabulary.
  void require_data(int64_t micro_batches, const formats::Location& user) const {
    data.require_within(models::vocabulary_of(model), cursor, samples_in(micro_batches), user);
  }

  // What the rank computes on in the next step.
  models::Batch batch(int64_t micro_batch, int rank) const {
    models::Batch batch{.step = step, .micro_batch = micro_batch, .rank = rank, .seed = seed};
    const uint64_t first = cursor + samples_in(micro_batch) + rank * micro_batch_size;
    for (int64_t i = 0; i < micro_batch_size; ++i) {
      batch.rows.push_back(data.sample(first + i, models::vocabulary_of(model)));
    }
    return batch;
  }

  // An evaluation's passes count as micro-batches of the next step.
  models::Batch evaluation_batch(int64_t pass, int rank) const {
    models::Batch evaluated = batch(pass, rank);
    evaluated.training = false;
    return evaluated;
  }
};

}  // namespace shardsim::scenarios
