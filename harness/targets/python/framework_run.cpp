#include "harness/targets/python/framework_run.h"

#include <numeric>

#include "harness/targets/engine/footprint.h"
#include "harness/targets/python/deepspeed_job.h"
#include "harness/targets/python/equivalent_job.h"
#include "harness/targets/python/framework_executor.h"
#include "harness/targets/python/messages.h"
#include "harness/targets/python/real_ranks.h"
#include "scenarios/deepspeed_writer.h"
#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

constexpr int most_ranks_of_equivalent_scenario = 32;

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

// For how many of its ranks there is memory.
int room_for(const ForkServer& server, const Scenario& scenario) {
  double most_bytes = 0;
  const auto consider = [&](const Operation& /*operation*/, const Job& job) {
    most_bytes = std::max(most_bytes, server.process_bytes() + tensor_bytes(job));
  };
  consider({}, scenario.job);
  walk_program(scenario.job, scenario.program, consider);
  const double room = (available_memory_bytes() - server_bytes) / most_bytes;
  if (room < 1) {
    throw TooLarge(scenario.dp_location,
                   concat("one rank of DeepSpeed needs about ", format_bytes(most_bytes),
                          " of memory, which is not available; use a smaller model"));
  }
  return static_cast<int>(room);
}

// Those that are to write, to get a fault, or to differ from the others.
std::vector<int> ranks_named_in(const Scenario& scenario) {
  std::vector<int> ranks;
  ranks.reserve(scenario.faults.list.size());
  for (const sim::Fault& fault : scenario.faults.list) ranks.push_back(fault.rank);
  for (const Operation& operation : scenario.program) ranks.push_back(operation.writer);
  if (const auto* probe = std::get_if<models::ProbeSpec>(&scenario.job.model)) {
    models::for_each_layer(probe->layers, [&](const models::ProbeLayer& layer) {
      if (!layer.when.ranks) return;
      // One that runs the layer, and one that does not.
      const std::set<int64_t> running(layer.when.ranks->begin(), layer.when.ranks->end());
      const auto beyond = running.lower_bound(scenario.job.dp());
      if (beyond != running.begin()) ranks.push_back(static_cast<int>(*std::prev(beyond)));
      int other = 0;
      while (running.contains(other)) ++other;
      ranks.push_back(other);
    });
  }
  return ranks;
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

// `real` is null if all ranks are.
Report run_once(ForkServer& server, const Scenario& scenario, RealRanks* real,
                const RunOptions& options, const Json& settings = Json::object()) {
  Scenario adapted = server.is_fsdp2()
                         ? adapted_to_fsdp2(scenario)
                         : adapted_to_deepspeed(scenario, server.version_of("deepspeed"));
  adapted.job.sums_on_the_wire = !server.is_simulated();
  adapted.job.rounds_betas = server.is_on_gpus();
  if (real != nullptr) adapted.job.stands_for = real->stands_for();
  FrameworkExecutor executor(
      server, adapted,
      {options.jobs, real, options.depth == Depth::values, options.tick, settings});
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
  if (options.depth == Depth::errors)
    report.note("values were not checked, as --errors-only asked");
  return report;
}

void set_zero_setting(Scenario& scenario, const char* key, const Json& value) {
  Json config = Json::parse(scenario.written_config.json);
  config["zero_optimization"][key] = value;
  scenario.written_config.json = config.dump();
}

// Takes out of it what needs every rank, and names that.
std::set<std::string> leave_to_equivalent(Scenario& scenario, bool is_fsdp2) {
  std::set<std::string> left;
  std::erase_if(scenario.program, [&](const Operation& operation) {
    if (operation.kind == Operation::Kind::save) left.insert("saves");
    if (operation.kind == Operation::Kind::restart) left.insert("loads");
    if (operation.kind == Operation::Kind::export_model) left.insert("exports");
    // A distributed checkpoint is planned by all ranks.
    return operation.kind == Operation::Kind::restart ||
           operation.kind == Operation::Kind::export_model ||
           (operation.kind == Operation::Kind::save && is_fsdp2);
  });
  const Topology& topology = scenario.job.topology;
  if (!is_fsdp2 && scenario.written_config.stage == 3 &&
      topology.ranks / topology.ranks_per_node > 1 &&
      std::exchange(scenario.job.config.quantization.gradients, false)) {
    set_zero_setting(scenario, "zero_quantized_gradients", false);
    left.insert("qgZ");
  }
  if (!left.empty()) scenario.expected_finding.reset();
  return left;
}

Scenario resized(Scenario scenario, const EquivalentJob& job) {
  const int full_dp = scenario.job.dp();
  const int full_hpz = std::exchange(scenario.job.config.zero.hpz, job.hpz);
  scenario.job.topology = job.topology;
  for (sim::Fault& fault : scenario.faults.list)
    fault.rank = job.counterpart_of(fault.rank, full_dp);
  for (Operation& operation : scenario.program) {
    operation.writer = job.counterpart_of(operation.writer, full_dp);
    if (operation.kind != Operation::Kind::restart) continue;
    const bool is_whole = operation.hpz == operation.dp;
    operation.dp = job.counterpart_of_dp(operation.dp, full_dp);
    const int hpz = operation.hpz == full_hpz ? job.hpz : operation.hpz;
    operation.hpz = is_whole ? operation.dp : std::gcd(hpz, operation.dp);
  }
  if (job.shard_ranks < job.topology.ranks)
    set_zero_setting(scenario, "mics_shard_size", job.shard_ranks);
  return scenario;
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
  options.depth = selection.depth();
  const int room = room_for(server, scenario);
  const Job& job = scenario.job;
  RealRanks real(selection, job.topology, job.seed, room, ranks_named_in(scenario),
                 mics_shard_ranks(scenario));
  if (real.ranks().empty()) return run_once(server, scenario, nullptr, options);

  Scenario rest = scenario;
  const std::set<std::string> left = leave_to_equivalent(rest, server.is_fsdp2());
  const Json of_full{{"full_dp", job.dp()}, {"has_left_out_qgz", left.contains("qgZ")}};
  Report report = real.run([&] { return run_once(server, rest, &real, options, of_full); });
  report.expected_finding = expected_finding_of(scenario);
  // One that the program had taken out, or had not come to, may fire in the equivalent job.
  if (!report.results.findings.empty()) report.unfired_faults.clear();
  const bool has_started = !report.is_config_refused && !report.results.comparisons.empty();
  if (left.empty() || !report.results.findings.empty() || !has_started) return report;

  Layout layout = real.layout();
  layout.is_adjustable = true;
  layout.hpz = job.config.zero.hpz;
  const auto equivalent =
      find_equivalent_job(layout, job.topology, std::min(room, most_ranks_of_equivalent_scenario));
  if (!equivalent) {
    report.note(report.results.undecided = lack_of_equivalent(left, "no small job is equivalent"));
    return report;
  }
  Report small = run_once(server, resized(scenario, *equivalent), nullptr, options,
                          {{"full_dp", job.dp()}, {"resized", true}});
  std::erase_if(report.unfired_faults,
                [&](size_t it) { return std::ranges::count(small.unfired_faults, it) == 0; });
  add_equivalent(report, *equivalent, std::move(small), left);
  return report;
}

}  // namespace shardsim::harness::python
