#include "scenarios/scenario.h"

#include <limits>
#include <numeric>
#include <utility>

#include "formats/document.h"
#include "scenarios/deepspeed_config.h"
#include "sim/cluster.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

using formats::InputError;
using formats::Value;

constexpr int64_t max_count = 1'000'000'000;

Topology parse_topology(const Value& topology) {
  topology.allow_only({"dp", "ranks_per_node"});
  Topology parsed{.ranks = static_cast<int>(topology.at("dp").integer(1, sim::max_ranks))};
  if (const Value* per_node = topology.find("ranks_per_node")) {
    parsed.ranks_per_node = static_cast<int>(per_node->integer(1, std::numeric_limits<int>::max()));
  }
  return parsed;
}

void parse_config(const Value* config, int stated_dp, const Overrides& overrides,
                  Scenario& scenario) {
  TrainingConfig training;
  if (config != nullptr) {
    training = config->is_scalar()
                   ? parse_deepspeed_config(formats::read_document(config->existing_path()),
                                            stated_dp, false)
                   : parse_deepspeed_config(*config, stated_dp, true);
  }
  int& hpz = training.engine.zero.hpz;
  if (overrides.hpz) {
    hpz = *overrides.hpz;
    if (hpz < 1 || scenario.dp() % hpz != 0) {
      throw InputError(scenario.dp_location,
                       concat("--hpz ", hpz, " does not divide dp ", scenario.dp()));
    }
  } else if (stated_dp % hpz == 0) {
    hpz = std::gcd(hpz, scenario.dp());
  } else {
    throw InputError(
        training.hpz_location,
        concat("'zero_hpz_partition_size' (hpZ) must divide dp ", stated_dp, ", found ", hpz));
  }
  scenario.config = training.engine;
  scenario.micro_batch_size = training.micro_batch_size;
  scenario.notes = std::move(training.notes);
}

// Under --dp, the ranks that the file names wrap around.
void fit_named_ranks(const Overrides& overrides, Scenario& scenario) {
  auto* probe = std::get_if<models::ProbeSpec>(&scenario.model);
  if (probe == nullptr) return;
  models::for_each_layer(probe->layers, [&](models::ProbeLayer& layer) {
    if (!layer.when.ranks) return;
    for (int64_t& rank : *layer.when.ranks) {
      if (overrides.dp) rank %= *overrides.dp;
      if (rank < scenario.dp()) continue;
      scenario.notes.push_back(concat("line ", layer.when.location.line, " names rank ", rank,
                                      ", which dp ", scenario.dp(), " does not have"));
    }
  });
}

Dataset parse_data(const Value* data, const Scenario& scenario) {
  // A language model needs a token to predict.
  const Dataset::Tokens allowed{
      .vocabulary = models::vocabulary_of(scenario.model),
      .min_length = std::holds_alternative<models::CausalLmSpec>(scenario.model) ? 2 : 1};
  int64_t length = 8;
  if (data != nullptr) {
    data->allow_only({"sequence_length", "tokens"});
    const Value* stated = data->find("sequence_length");
    if (const Value* tokens = data->find("tokens")) {
      if (stated != nullptr)
        stated->fail("'sequence_length' is for seeded samples, not for 'tokens'");
      return Dataset::read(tokens->existing_path(), allowed);
    }
    if (stated != nullptr) length = stated->integer(allowed.min_length, Dataset::max_length);
  }
  return Dataset::seeded(scenario.seed, length, allowed.vocabulary);
}

Operation parse_operation(const Value& item) {
  if (!item.is_map() || item.entries().size() != 1) {
    item.fail("each item of 'program' must be one operation, such as '- train: 3'");
  }
  item.allow_only({"train", "evaluate", "export", "resize_embeddings", "rebuild_head", "add_lora",
                   "merge_lora", "freeze", "unfreeze", "edit", "save", "restart"});
  const Value& entry = item.entries()[0];
  Operation operation{.location = entry.location()};
  if (entry.key() == "train" || entry.key() == "evaluate") {
    operation.kind = entry.key() == "train" ? Operation::Kind::train : Operation::Kind::evaluate;
    operation.count = entry.integer(0, max_count);
  } else if (entry.key() == "export") {
    operation.kind = Operation::Kind::export_model;
    operation.name = entry.text();
    if (operation.name.find_first_not_of('.') == std::string::npos ||
        operation.name.find_first_of(std::string_view("/\n\0", 3)) != std::string::npos) {
      entry.fail_expecting("a folder's name, without a slash");
    }
  } else {
    entry.fail_unsupported();
  }
  return operation;
}

}  // namespace

models::Batch Scenario::batch(int64_t step, int64_t micro_batch, int rank) const {
  const int64_t first =
      ((step * config.accumulation_steps + micro_batch) * dp() + rank) * micro_batch_size;
  models::Batch batch{.step = step, .micro_batch = micro_batch, .rank = rank};
  for (int64_t i = 0; i < micro_batch_size; ++i) batch.rows.push_back(data.sample(first + i));
  return batch;
}

Scenario parse_scenario(const Value& document, const Overrides& overrides) {
  if (!document.is_map()) document.fail_expecting("a scenario, which starts with 'format: 1'");
  // First, because a newer format may have keys that this one lacks.
  if (const Value* format = document.find("format"); format != nullptr && format->integer(1) != 1) {
    format->fail_unsupported();
  }
  document.allow_only({"format", "about", "seed", "topology", "config", "model", "data", "program",
                       "faults", "expect"});
  document.at("format");

  Scenario scenario{.file = document.location().file};
  if (const Value* about = document.find("about")) scenario.about = about->text();
  if (const Value* seed = document.find("seed")) scenario.seed = seed->integer(0);
  scenario.seed = overrides.seed.value_or(scenario.seed);

  scenario.topology = parse_topology(document.at("topology"));
  scenario.dp_location = document.at("topology").at("dp").location();
  const int stated_dp =
      std::exchange(scenario.topology.ranks, overrides.dp.value_or(scenario.dp()));
  parse_config(document.find("config"), stated_dp, overrides, scenario);

  scenario.model = models::parse_model(document.at("model"));
  fit_named_ranks(overrides, scenario);
  scenario.data = parse_data(document.find("data"), scenario);

  const Value& program = document.at("program");
  for (const Value& item : program.items()) scenario.program.push_back(parse_operation(item));
  if (scenario.program.empty()) program.fail_expecting("a list of operations");

  if (const Value* faults = document.find("faults");
      faults != nullptr && !faults->items().empty()) {
    faults->fail_unsupported();
  }
  if (const Value* expect = document.find("expect")) {
    expect->allow_only({"finding"});
    scenario.expected_finding =
        static_cast<Check>(expect->at("finding").one_of({check_names.begin(), check_names.end()}));
  }
  return scenario;
}

}  // namespace shardsim::scenarios
