#include "harness/targets/python/framework_run.h"

#include "harness/targets/engine/footprint.h"
#include "harness/targets/python/deepspeed_job.h"
#include "harness/targets/python/framework_executor.h"
#include "harness/targets/python/messages.h"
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

std::vector<int> ranks_that_fit(const ForkServer& server, const Scenario& scenario) {
  std::vector<ShardGeometry> geometries;
  double most_bytes = 0;
  const auto consider = [&](const Operation& /*operation*/, const Job& job) {
    if (job.dp() != scenario.job.dp()) return;
    most_bytes = std::max(most_bytes, server.process_bytes() + tensor_bytes(job));
    for (const models::ParameterSpec& parameter : job.parameters()) {
      geometries.push_back({job.dp(), job.config.zero.hpz, parameter.numel()});
    }
  };
  consider({}, scenario.job);
  walk_program(scenario.job, scenario.program, consider);
  const double room = (available_memory_bytes() - server_bytes) / most_bytes;
  if (room >= scenario.job.dp()) return {};
  if (room < 1) {
    throw TooLarge(scenario.dp_location,
                   concat("one rank of DeepSpeed needs about ", format_bytes(most_bytes),
                          " of memory, which is not available; use a smaller model"));
  }
  return edge_ranks(geometries, static_cast<int>(room));
}

// A rank that is to write, or to get a fault, has to be real.
std::vector<int> real_ranks_of(const ForkServer& server, const Scenario& scenario,
                               const RankSelection& selection) {
  const int dp = scenario.job.dp();
  std::vector<int> ranks =
      selection.ranks.empty() ? ranks_that_fit(server, scenario) : selection.ranks;
  if (ranks.empty()) return {};
  for (const sim::Fault& fault : scenario.faults.list) ranks.push_back(fault.rank % dp);
  for (const Operation& operation : scenario.program) {
    ranks.push_back(operation.writer % dp);
  }
  if (const auto* probe = std::get_if<models::ProbeSpec>(&scenario.job.model);
      probe != nullptr && selection.ranks.empty()) {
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
    return it.check == "weights" || it.check == "gradients" || it.check == "update";
  });
  if (!findings.empty()) return;
  report.results.undecided =
      concat("'", first.check, "' differs from a reference that lacks ", join(unmodelled));
  report.notes.push_back(
      concat("step ", first.step, " could not be checked: ", report.results.undecided));
}

}  // namespace

void require_accepted(ForkServer& server, scenarios::TrainingConfig training) {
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
      server.version_of("deepspeed"));
  FrameworkExecutor executor(server, scenario, {.observes = false, .only_initializes = true});
  try {
    const Expectation task{models::initial_weights(scenario.job.model, 0)};
    if (executor.execute(Activity::build, task, nullptr).is_complete())
      executor.execute(Activity::initialize, task, nullptr);
  } catch (const RefusedConfig& refusal) {
    throw formats::InputError({training.written.file}, refusal.what());
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): a run will say so.
  }
}

Report run_on_framework(ForkServer& server, const Scenario& scenario,
                        const RankSelection& selection, RunOptions options) {
  const Scenario adapted = server.is_fsdp2()
                               ? adapted_to_fsdp2(scenario)
                               : adapted_to_deepspeed(scenario, server.version_of("deepspeed"));
  const std::vector<int> real_ranks = real_ranks_of(server, adapted, selection);
  options.depth = selection.depth_with(real_ranks);
  FrameworkExecutor executor(
      server, adapted, {options.jobs, real_ranks, options.depth == Depth::values, options.tick});
  Report report = run_scenario(adapted, executor, options);
  report.target = (server.is_fsdp2() ? "fsdp2 of " : "") + server.describe();
  const scenarios::WrittenConfig& written = adapted.written_config;
  const std::vector<std::string> changes = scenarios::changes_between(
      Json::parse(written.json), config_for_deepspeed(adapted, adapted.job));
  if (!server.is_fsdp2() && !written.file.empty() && !changes.empty()) {
    report.notes.push_back("changed in the configuration that DeepSpeed got: " + join(changes));
  }
  withdraw_value_findings(written.unmodelled, report);
  if (executor.used_quantizer()) report.notes.emplace_back(quantizer_note);
  report.set_real_ranks(real_ranks);
  if (real_ranks.empty() && selection.errors_only)
    report.note("values were not checked, as --errors-only asked");
  return report;
}

}  // namespace shardsim::harness::python
