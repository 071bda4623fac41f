#include "scenarios/scenario.h"

#include <limits>
#include <numeric>
#include <utility>

#include "scenarios/deepspeed_config.h"
#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

using formats::InputError;
using formats::Value;

Topology parse_topology(const Value& topology) {
  topology.allow_only({"dp", "ranks_per_node"});
  Topology parsed{.ranks = static_cast<int>(topology.at("dp").integer(1, max_dp))};
  if (const Value* per_node = topology.find("ranks_per_node")) {
    parsed.ranks_per_node = static_cast<int>(per_node->integer(1, std::numeric_limits<int>::max()));
  }
  return parsed;
}

// As far as it can be told before the program is read.
int64_t steps_in(const Value& program) {
  int64_t steps = 0;
  for (const Value& item : program.is_list() ? program.items() : std::span<const Value>()) {
    const Value* count = item.is_map() ? item.find("train") : nullptr;
    if (count != nullptr) steps += std::clamp<int64_t>(count->as_integer().value_or(0), 0, 1 << 30);
  }
  return steps;
}

TrainingConfig read_config(const Value& document, int stated_dp, const Overrides& overrides,
                           const models::ModelSpec& model) {
  const Value flags = parse_trainer_flags(overrides.trainer);
  ConfigContext context{
      .dp = stated_dp, .total_steps = steps_in(document.at("program")), .trainer = {&flags}};
  if (const Value* stated = document.find("auto")) context.trainer.push_back(stated);
  if (const auto* lm = std::get_if<models::CausalLmSpec>(&model)) context.hidden_size = lm->hidden;
  const Value* config = document.find("config");
  if (config != nullptr && config->is_scalar()) {
    return parse_deepspeed_config(formats::read_document(config->existing_path()), context);
  }
  const Value* origin = document.find("config_from");
  context.written_by_hand = origin == nullptr;
  TrainingConfig training = parse_deepspeed_config(
      config != nullptr ? *config : formats::parse_yaml("{}", document.location().file), context);
  if (origin != nullptr) training.written.file = origin->text();
  return training;
}

void take_config(TrainingConfig training, int stated_dp, const Overrides& overrides,
                 Scenario& scenario) {
  int& hpz = training.engine.zero.hpz;
  if (overrides.hpz) {
    hpz = *overrides.hpz;
    if (hpz < 1 || scenario.job.dp() % hpz != 0) {
      throw InputError(scenario.dp_location,
                       concat("--hpz ", hpz, " does not divide dp ", scenario.job.dp()));
    }
  } else if (stated_dp % hpz == 0) {
    hpz = std::gcd(hpz, scenario.job.dp());
  } else {
    throw InputError(
        training.hpz_location,
        concat("'zero_hpz_partition_size' (hpZ) must divide dp ", stated_dp, ", found ", hpz));
  }
  scenario.job.config = training.engine;
  scenario.job.micro_batch_size = training.micro_batch_size;
  scenario.notes = std::move(training.notes);
  scenario.job.sharded_init = training.sharded_init.value_or(false);
  scenario.dtype = training.dtype;
  scenario.written_config = std::move(training.written);
}

// Under --dp, the ranks that the file names wrap around.
void fit_named_ranks(const Overrides& overrides, Scenario& scenario) {
  auto* probe = std::get_if<models::ProbeSpec>(&scenario.job.model);
  if (probe == nullptr) return;
  models::for_each_layer(probe->layers, [&](models::ProbeLayer& layer) {
    if (!layer.when.ranks) return;
    for (int64_t& rank : *layer.when.ranks) {
      if (overrides.dp) rank %= *overrides.dp;
      if (rank < scenario.job.dp()) continue;
      scenario.notes.push_back(concat("line ", layer.when.location.line, " names rank ", rank,
                                      ", which dp ", scenario.job.dp(), " does not have"));
    }
  });
}

void parse_model(const Value& model, DType dtype, Job& job) {
  job.model = models::parse_model(model, dtype);
  if (const Value* sharded = model.find("sharded_init")) job.sharded_init = sharded->boolean();
  if (const Value* recompute = model.find("recompute")) job.recompute = recompute->boolean();
  if (const Value* flat = model.find("flat")) job.is_flat = flat->boolean();
  if (const Value* buffers = model.find("buffers")) job.buffers = models::parse_buffers(*buffers);
}

std::vector<MidStepCall> parse_mid_step_calls(const Value& list) {
  std::vector<MidStepCall> calls;
  for (const Value& item : list.items())
    calls.push_back(static_cast<MidStepCall>(item.one_of({"evaluate", "gather", "read_masters"})));
  return calls;
}

SizeLimits parse_limits(const Value& given) {
  given.allow_only({"broadcast_bytes", "chunk_bytes"});
  SizeLimits limits;
  if (const Value* size = given.find("broadcast_bytes"))
    limits.broadcast_bytes = size->integer(1, limits.broadcast_bytes);
  if (const Value* size = given.find("chunk_bytes")) {
    limits.chunk_bytes = size->integer(4, limits.chunk_bytes);
    if (limits.chunk_bytes % 4 != 0) size->fail_expecting("a multiple of 4");
  }
  return limits;
}

Dataset parse_data(const Value* data, const Job& job) {
  // A language model needs a token to predict.
  const int64_t min_length = std::holds_alternative<models::CausalLmSpec>(job.model) ? 2 : 1;
  int64_t length = 8;
  if (data != nullptr) {
    data->allow_only({"sequence_length", "tokens"});
    const Value* stated = data->find("sequence_length");
    if (const Value* tokens = data->find("tokens")) {
      if (stated != nullptr) {
        stated->fail("'sequence_length' is for seeded samples, not for 'tokens'");
      }
      return Dataset::read(tokens->existing_path(), min_length);
    }
    if (stated != nullptr) length = stated->integer(min_length, Dataset::max_length);
  }
  return Dataset::seeded(job.seed, length);
}

}  // namespace

std::vector<ReleaseRecord> parse_records(const Value& list) {
  std::vector<ReleaseRecord> records;
  for (const Value& item : list.items()) {
    item.allow_only({"passes", "fails", "cause", "needs"});
    const bool fails = item.find("fails") != nullptr;
    if (fails == (item.find("passes") != nullptr) || fails != (item.find("cause") != nullptr)) {
      item.fail("an item of 'deepspeed' has either 'passes', or 'fails' and 'cause'");
    }
    ReleaseRecord& record = records.emplace_back();
    if (fails) record.cause = item.at("cause").text();
    if (const Value* needs = item.find("needs")) {
      for (const Value& need : needs->items()) record.needs.push_back(need.text());
    }
    for (const Value& release : item.at(fails ? "fails" : "passes").items()) {
      record.releases.push_back(release.text());
    }
  }
  return records;
}

int largest_dp(const Scenario& scenario) {
  int dp = scenario.job.dp();
  for (const Operation& operation : scenario.program) dp = std::max(dp, operation.dp);
  return dp;
}

Scenario parse_scenario(const Value& document, const Overrides& overrides) {
  if (!document.is_map()) document.fail_expecting("a scenario, which starts with 'format: 1'");
  // First, because a newer format may have keys that this one lacks.
  if (const Value* format = document.find("format"); format != nullptr && format->integer(1) != 1) {
    format->fail_unsupported();
  }
  document.allow_only({"format", "about", "seed", "topology", "config", "config_from", "auto",
                       "model", "data", "program", "faults", "expect", "deepspeed", "hazard",
                       "after_micro_batch", "limits", "$schema"});
  document.at("format");

  Scenario scenario{.file = document.location().file};
  if (const Value* about = document.find("about")) scenario.about = about->text();
  if (const Value* seed = document.find("seed")) scenario.job.seed = seed->integer(0);
  scenario.job.seed = overrides.seed.value_or(scenario.job.seed);

  scenario.job.topology = parse_topology(document.at("topology"));
  scenario.job.topology.ranks_per_node =
      overrides.ranks_per_node.value_or(scenario.job.topology.ranks_per_node);
  scenario.dp_location = document.at("topology").at("dp").location();
  const int stated_dp =
      std::exchange(scenario.job.topology.ranks, overrides.dp.value_or(scenario.job.dp()));
  // The configuration depends on the model's size, and the model on the configuration's type.
  const Value* kind = document.at("model").find("kind");
  const bool has_size = kind != nullptr && kind->is("causal_lm");
  const models::ModelSpec sized =
      has_size ? models::parse_model(document.at("model"), DType::f32) : models::ModelSpec();
  take_config(read_config(document, stated_dp, overrides, sized), stated_dp, overrides, scenario);

  parse_model(document.at("model"), scenario.dtype, scenario.job);
  fit_named_ranks(overrides, scenario);
  if (const Value* calls = document.find("after_micro_batch"))
    scenario.job.after_micro_batch = parse_mid_step_calls(*calls);
  if (const Value* limits = document.find("limits"))
    scenario.job.config.limits = parse_limits(*limits);
  scenario.job.data = parse_data(document.find("data"), scenario.job);
  scenario.program =
      parse_program(document.at("program"), scenario.job,
                    {overrides.dp.has_value(), overrides.max_restart_dp}, scenario.notes);

  if (const Value* faults = document.find("faults")) {
    scenario.faults = parse_faults(*faults, largest_dp(scenario), overrides.dp);
  }
  if (const Value* expect = document.find("expect")) {
    expect->allow_only({"finding"});
    scenario.expected_finding = expect->at("finding");
  }
  if (const Value* seen = document.find("deepspeed")) scenario.records = parse_records(*seen);
  return scenario;
}

}  // namespace shardsim::scenarios
