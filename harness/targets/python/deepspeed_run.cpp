#include "harness/targets/python/deepspeed_run.h"

#include "harness/targets/engine/footprint.h"
#include "harness/targets/python/deepspeed_job.h"
#include "harness/targets/python/deepspeed_target.h"
#include "harness/targets/python/quantizer.h"
#include "harness/targets/python/real_ranks.h"
#include "scenarios/deepspeed_writer.h"
#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

// A rank builds the whole model, and may hold it gathered, with its gradients and their copies.
double tensor_bytes(const Job& job) {
  constexpr double copies = 6;
  double numel = 0;
  for (const models::ParameterSpec& parameter : job.parameters()) {
    numel += static_cast<double>(job.shard_numel(parameter.numel()) * job.dp());
  }
  return (copies + job.config.accumulation_steps) * sizeof(float) * numel +
         static_cast<double>(job.micro_batch_size) *
             models::activation_bytes(job.model, job.data.longest());
}

std::vector<int> ranks_that_fit(const ForkServer& host, const Scenario& scenario) {
  std::vector<ShardGeometry> geometries;
  double most_bytes = 0;
  const auto consider = [&](const Operation& /*operation*/, const Job& job) {
    if (job.dp() != scenario.job.dp()) return;
    most_bytes = std::max(most_bytes, host.process_bytes() + tensor_bytes(job));
    for (const models::ParameterSpec& parameter : job.parameters()) {
      geometries.push_back({job.dp(), job.config.zero.hpz, parameter.numel()});
    }
  };
  consider({}, scenario.job);
  walk_program(scenario.job, scenario.program, consider);
  const double room = (available_memory_bytes() - host_bytes) / most_bytes;
  if (room >= scenario.job.dp()) return {};
  if (room < 1) {
    throw TooLarge(scenario.dp_location,
                   concat("one rank of DeepSpeed needs about ", format_bytes(most_bytes),
                          " of memory, which is not available; use a smaller model"));
  }
  return edge_ranks(geometries, static_cast<int>(room));
}

// A rank that is to write, or to get a fault, has to be real.
std::vector<int> real_ranks_of(const ForkServer& host, const Scenario& scenario,
                               const RankSelection& reach) {
  const int dp = scenario.job.dp();
  std::vector<int> ranks = reach.ranks.empty() ? ranks_that_fit(host, scenario) : reach.ranks;
  if (ranks.empty()) return {};
  for (const sim::Fault& fault : scenario.faults.list) ranks.push_back(fault.rank % dp);
  for (const Operation& operation : scenario.program) {
    if (const auto* edit = std::get_if<models::Edit>(&operation.change.what)) {
      ranks.push_back(edit->rank % dp);
    }
  }
  if (const auto* probe = std::get_if<models::ProbeSpec>(&scenario.job.model);
      probe != nullptr && reach.ranks.empty()) {
    models::for_each_layer(probe->layers, [&](const models::ProbeLayer& layer) {
      if (layer.when.ranks && !layer.when.ranks->empty() && layer.when.ranks->back() < dp) {
        ranks.push_back(static_cast<int>(layer.when.ranks->back()));
      }
    });
  }
  return named_ranks(ranks, dp);
}

// The reference does not follow such a setting, so a value that differs from it proves nothing.
void withdraw_value_findings(std::span<const std::string> unmodelled, Report& report) {
  std::vector<Finding>& findings = report.results.findings;
  if (unmodelled.empty() || findings.empty()) return;
  const Finding first = findings[0];
  std::erase_if(findings, [](const Finding& it) {
    return it.check >= Check::weights && it.check <= Check::update;
  });
  if (!findings.empty()) return;
  report.results.undecided =
      concat("'", name_of(first.check), "' differs from a reference that lacks ", join(unmodelled));
  report.notes.push_back(
      concat("step ", first.step, " could not be checked: ", report.results.undecided));
}

}  // namespace

void require_accepted(ForkServer& host, scenarios::TrainingConfig training) {
  training.engine.zero.hpz = 1;
  Json document = Json::parse(R"({"format": 1, "topology": {"dp": 1}, "program": [{"train": 1}],
      "model": {"kind": "probe", "layers": [{"name": "a", "params": {"w": [8, 8]}}]}})");
  document.update(scenario_keys(training));
  // DeepSpeed would empty the real folder there.
  for (Json& section : document["config"]["zero_optimization"]) {
    if (section.is_object() && section.value("device", Json()) == "nvme") section["device"] = "cpu";
  }
  const Scenario scenario = adapted_to_deepspeed(
      scenarios::parse_scenario(formats::parse_json(document.dump(), {training.written.file})),
      host.version_of("deepspeed"));
  DeepSpeedTarget target(host, scenario, {.observes = false, .only_initializes = true});
  try {
    const models::Weights weights = models::initial_weights(scenario.job.model, 0);
    if (target.start(weights).incidents.empty()) target.prepare(scenario.program[0]);
  } catch (const RefusedConfig& refusal) {
    throw formats::InputError({training.written.file}, refusal.what());
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): a run will say so.
  }
}

std::vector<int> named_ranks(std::vector<int> asked, int dp) {
  asked.push_back(0);
  std::ranges::sort(asked);
  asked.erase(std::ranges::unique(asked).begin(), asked.end());
  if (asked.back() >= dp) {
    throw formats::InputError({"--ranks"}, concat("dp ", dp, " has no rank ", asked.back()));
  }
  return std::ssize(asked) == dp ? std::vector<int>() : asked;
}

std::string stand_in_note(std::span<const int> real_ranks, int dp) {
  return concat("only ", format_ranks(real_ranks), " of ", dp,
                " really ran, and the simulator stood in for the others; values were not checked");
}

Report run_on_deepspeed(ForkServer& host, const Scenario& scenario, const RankSelection& reach,
                        RunOptions options) {
  const Scenario adapted = adapted_to_deepspeed(scenario, host.version_of("deepspeed"));
  const std::vector<int> real_ranks = real_ranks_of(host, adapted, reach);
  if (!real_ranks.empty()) options.depth = Depth::errors_perforce;
  if (reach.errors_only) options.depth = Depth::errors;
  DeepSpeedTarget target(host, adapted,
                         {options.jobs, real_ranks, options.depth == Depth::values, options.tick});
  Report report = run_scenario(adapted, target, options);
  report.target = "deepspeed " + host.version_of("deepspeed");
  report.real_ranks = real_ranks;
  const scenarios::WrittenConfig& written = adapted.written_config;
  const std::vector<std::string> changes = scenarios::changes_between(
      Json::parse(written.json), config_for_deepspeed(adapted, adapted.job));
  if (!written.file.empty() && !changes.empty()) {
    report.notes.push_back("changed in the configuration that DeepSpeed got: " + join(changes));
  }
  withdraw_value_findings(written.unmodelled, report);
  if (target.used_quantizer()) report.notes.emplace_back(quantizer_note);
  if (!real_ranks.empty()) {
    report.notes.push_back(stand_in_note(real_ranks, report.dp));
  } else if (reach.errors_only) {
    report.notes.emplace_back("values were not checked, as --errors-only asked");
  }
  return report;
}

}  // namespace shardsim::harness::python
