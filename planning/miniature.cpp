#include "planning/miniature.h"

#include <cmath>
#include <limits>
#include <set>

#include "planning/small_model.h"
#include "scenarios/deepspeed_writer.h"
#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::planning {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

// Two show all that more would.
constexpr int max_repetitions = 2;
// From higher up, a tiny model's gradients overflow in every step of a short run.
constexpr double max_initial_scale = 0x1p8;

// As a scenario has it, if it can run as it is in a few seconds.
std::optional<Json> whole_model(const FullSizeJob& job, const fs::path& path) {
  int64_t padded = 0;
  for (const models::ParameterSpec& parameter : job.model.parameters())
    padded += job.layout_of(parameter.numel()).shard_numel() * job.dp();
  if (!job.model.native || padded > affordable_numel(job.dp()) / 8) return std::nullopt;
  const bool has_weights = fs::is_directory(path) && !models::weights_in(path).empty();
  Json model{{"kind", "causal_lm"}, {has_weights ? "path" : "config", fs::absolute(path)}};
  try {
    models::parse_model(formats::parse_json(formats::format_json(model), {}), job.training.dtype);
  } catch (const formats::InputError&) {
    return std::nullopt;  // Its arithmetic is not built, or its weights cannot be read.
  }
  return model;
}

// A threshold of persistence keeps to the same parameters. A size that is measured in parameters
// shrinks as they do, and one that is measured against the model as that does.
void scale_sizes(const FullSizeJob& job, const SmallModel& small, ZeroConfig& zero) {
  double numel = 0;
  int64_t largest_persistent = 0;
  int64_t smallest_other = std::numeric_limits<int64_t>::max();
  for (const auto& [full, own] : small.parameters) {
    numel += static_cast<double>(own);
    if (full->numel() <= zero.persistent_parameter_numel) {
      largest_persistent = std::max(largest_persistent, own);
    } else {
      smallest_other = std::min(smallest_other, own);
    }
  }
  zero.persistent_parameter_numel = std::min(largest_persistent, smallest_other - 1);
  const double by_model = numel / static_cast<double>(std::max<int64_t>(job.model.numel(), 1));
  const double by_parameter = by_model * static_cast<double>(job.model.parameters().size()) /
                              static_cast<double>(small.parameters.size());
  const auto scale = [](int64_t& size, double factor) {
    const double scaled = std::ceil(static_cast<double>(size) * factor);
    if (size < std::numeric_limits<int64_t>::max() && scaled < static_cast<double>(size))
      size = static_cast<int64_t>(scaled);
  };
  for (int64_t* size : {&zero.reduce_bucket_numel, &zero.prefetch_numel})
    scale(*size, by_parameter);
  for (int64_t* size :
       {&zero.persistent_total_numel, &zero.max_live_numel, &zero.max_reuse_distance_numel})
    scale(*size, by_model);
}

void describe_shrinking(const FullSizeJob& job, const SmallModel& small,
                        std::vector<std::string>& notes) {
  int64_t numel = 0;
  std::set<std::string> changed;
  for (const auto& [full, own] : small.parameters) {
    numel += own;
    if (edges_of(job, own) != edges_of(job, full->numel())) changed.insert(role_of(full->name));
  }
  notes.push_back(concat("the model was scaled down from ", format_count(job.model.numel()),
                         " elements to ", format_count(numel),
                         ", with seeded weights: ", small.description));
  notes.push_back(
      changed.empty()
          ? "each parameter still has padding and empty shards just where the full one has"
          : "these meet other edges of sharding than at full size, so a finding on one may not "
            "carry over: " +
                join(changed));
}

void shorten(scenarios::TrainingConfig& training) {
  training.micro_batch_size = std::min<int64_t>(training.micro_batch_size, max_repetitions);
  training.engine.accumulation_steps =
      std::min(training.engine.accumulation_steps, max_repetitions);
  LossScaleConfig& scale = training.engine.precision.loss_scale;
  const double lowest = std::exp2(std::ceil(std::log2(scale.minimum)));
  if (scale.dynamic) scale.initial = std::min(scale.initial, std::max(max_initial_scale, lowest));
}

}  // namespace

Miniature make_miniature(const FullSizeJob& job, const fs::path& model_path) {
  Miniature miniature;
  scenarios::TrainingConfig training = job.training;
  SmallModel small;
  if (std::optional<Json> whole = whole_model(job, model_path)) {
    small.model = std::move(*whole);
    small.lora = seeded_lora(job.model.spec);
    miniature.notes.emplace_back("the model is small enough to run at its full size");
  } else {
    small = job.model.native ? shrink_language_model(job) : shrink_to_probe(job);
    scale_sizes(job, small, training.engine.zero);
    describe_shrinking(job, small, miniature.notes);
  }
  shorten(training);
  // Given ZeRO-3, from_pretrained builds a model sharded.
  small.model["sharded_init"] = training.sharded_init.value_or(true);
  if (job.recompute) small.model["recompute"] = true;

  Json program = Json::parse(
      R"([{"train": 2}, {"save": "a"}, {"train": 1}, {"restart": {}}, {"train": 1}, {"export": "miniature"}])");
  if (!small.lora.is_null()) program.insert(program.begin(), Json{{"add_lora", small.lora}});
  miniature.scenario = {
      {"format", 1},
      {"about", concat("A miniature of ", model_path.string(), ".")},
      {"topology", {{"dp", job.dp()}, {"ranks_per_node", job.topology.ranks_per_node}}},
  };
  miniature.scenario.update(scenario_keys(training));
  miniature.scenario.update(Json{{"model", small.model}, {"program", program}});
  const std::vector<std::string> changes =
      scenarios::changes_between(Json::parse(training.written.json), miniature.scenario["config"]);
  if (!changes.empty()) {
    miniature.notes.push_back("changed in the miniature's configuration: " + join(changes));
  }
  return miniature;
}

}  // namespace shardsim::planning
