#include "harness/targets/python/script_run.h"

#include "harness/target.h"
#include "harness/targets/engine/footprint.h"
#include "harness/targets/python/script_job.h"
#include "harness/targets/python/script_resume.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

namespace fs = std::filesystem;

// The model is not known yet. The last rank has the last shard, primary or secondary, of each.
std::vector<int> real_ranks_of(const ForkServer& host, const Launch& launch) {
  // A Trainer's rank takes about twice what a scenario's does; a restart runs beside the first job.
  const double bytes = 2 * host.process_bytes() * (launch.resume_at ? 2 : 1);
  const auto [dp, ranks_per_node] = launch.topology;
  std::vector<int> ranks = launch.reach.ranks;
  if (ranks.empty() && dp * bytes + host_bytes <= available_memory_bytes()) return {};
  if (ranks.empty()) {
    for (const int rank : {1, ranks_per_node - 1, ranks_per_node, dp / 2, dp - 1}) {
      ranks.push_back(std::min(rank, dp - 1));
    }
  }
  for (const sim::Fault& fault : launch.faults.list) ranks.push_back(fault.rank);
  return named_ranks(ranks, dp);
}

bool is_clean(const Results& results) {
  return results.findings.empty() && results.undecided.empty();
}

// The first job stands still where it would have been killed, so the second finds the disk as that
// would have left it. Then the first goes on, as the undisturbed run.
void interrupt_and_resume(ForkServer& host, ScriptJob& first, ScriptJobOptions options,
                          int64_t step, ScriptReport& report) {
  Results& results = report.run.results;
  while (first.history().last_save.value_or(-1) < step && first.advance()) {
    // Its pauses come before any further save.
  }
  const int64_t saved = first.history().last_save.value_or(-1);
  if (!is_clean(results)) return;
  if (saved < step) {
    results.undecided = concat("the script made no checkpoint once ", count_of(step, "step"),
                               " had been taken, so there was none to resume from");
    return;
  }
  report.run.stops.push_back({saved, {}, "resume_at", "killed after its save, and started again"});
  options.log_prefix = fs::path(options.log_prefix).parent_path() / "restarted-rank-";
  options.first_step = first.has_engine() ? 0 : saved;
  ScriptJob second(host, options, report);
  while (second.advance()) {
    // To its end.
  }
  if (!results.findings.empty()) {
    report.run.notes.push_back(concat("the finding came only after the restart at step ", saved));
  }
  const std::vector<Step> steps = report.run.steps;
  while (is_clean(results) && first.advance()) {
    // Likewise.
  }
  report.run.steps = steps;
  if (is_clean(results)) check_resumed(first.history(), saved, second.history(), results);
}

void require_fired(const Launch& launch, const ScriptJob::History& history) {
  for (size_t i = 0; i < launch.faults.list.size(); ++i) {
    if (history.fired.contains(i)) continue;
    throw formats::InputError(
        launch.faults.locations[i],
        concat(scenarios::format_fault(launch.faults.list[i]),
               " never fired: the rank makes no call there at which it can fire"));
  }
}

void explain_unmade_checks(const ScriptJob& job, ScriptReport& report) {
  std::string reason = "the script did not come to a step of its engine";
  if (!job.has_engine()) reason = "the script built no ZeRO-3 engine of DeepSpeed's";
  if (report.run.depth == Depth::errors) reason = "--errors-only";
  if (!report.run.real_ranks.empty()) reason = "only some ranks were real";
  for (size_t i = 0; i < report.coverage.size(); ++i) {
    if (report.coverage[i].made) continue;
    const auto check = static_cast<ValueCheck>(i);
    report.note_left_out(
        check, check == ValueCheck::saves ? "the script saved no file of tensors" : reason);
  }
}

// Why the run cannot pass, though nothing was found. Empty if it can.
std::string what_is_unchecked(const ScriptReport& report) {
  for (const ValueCheck check : {ValueCheck::update, ValueCheck::gradients, ValueCheck::weights}) {
    const ScriptReport::Coverage& coverage = report.coverage[static_cast<size_t>(check)];
    if (coverage.is_whole()) continue;
    return concat(coverage.made ? "some" : "its", " values were not checked: ", coverage.obstacle,
                  "; --errors-only asks for no more than was done");
  }
  return std::ranges::all_of(report.run.steps, &Step::skipped) ? every_step_skipped : "";
}

void conclude(const Launch& launch, const ScriptJob& job, ScriptReport& report) {
  Report& run = report.run;
  Results& results = run.results;
  const ScriptJob::History& history = job.history();
  if (is_clean(results) && run.stops.empty()) {
    require_fired(launch, history);
    if (history.asked_for_zero3 && !history.built_zero3) {
      results.undecided = "the script asked for ZeRO-3, and no such engine was built";
    } else if (history.collectives == 0) {
      results.undecided = "the script started no collective of torch.distributed";
    }
  }
  if (is_clean(results) && run.silent_fault) results.undecided = run.oversight();
  explain_unmade_checks(job, report);
  if (is_clean(results) && run.depth == Depth::values)
    results.undecided = what_is_unchecked(report);
  if (!results.undecided.empty()) run.notes.push_back(results.undecided);
  if (!run.real_ranks.empty()) run.notes.push_back(stand_in_note(run.real_ranks, run.dp));
  const bool judged_values = report.coverage[static_cast<size_t>(ValueCheck::gradients)].made;
  if (run.depth == Depth::values && !judged_values) run.depth = Depth::errors_perforce;
  std::ranges::stable_sort(results.findings, {}, &Finding::check);
  for (Finding& finding : results.findings) {
    const int position = models::Positions(job.parameters())(finding.parameter);
    if (position >= 0) finding.shape = job.parameters()[position].shape;
  }
  run.operations = std::move(report.history).finish(results.findings);
  run.digest = job.digest();
}

}  // namespace

std::vector<fs::path> log_files(const Launch& launch) {
  std::vector<fs::path> files;
  for (int rank = 0; rank < launch.topology.ranks; ++rank) {
    files.push_back(launch.logs / concat("rank-", rank, ".log"));
    if (launch.resume_at) files.push_back(launch.logs / concat("restarted-rank-", rank, ".log"));
  }
  return files;
}

ScriptReport run_script(ForkServer& host, const Launch& launch) {
  Json order = host.import_for({{"script", launch.script},
                                {"arguments", launch.arguments},
                                {"allows_writes", launch.allows_writes},
                                {"allows_network", launch.allows_network}});
  const std::string release = host.version_of("deepspeed");
  ScriptReport report{.run = {.scenario = launch.script,
                              .seed = launch.seed,
                              .dp = launch.topology.ranks,
                              .target = release.empty() ? "torch " + host.version_of("torch")
                                                        : "deepspeed " + release,
                              .real_ranks = real_ranks_of(host, launch)},
                      .arguments = launch.arguments,
                      .logs = launch.logs};
  Report& run = report.run;
  if (!run.real_ranks.empty()) run.depth = Depth::errors_perforce;
  if (launch.reach.errors_only) run.depth = Depth::errors;
  fs::create_directories(launch.logs);

  order.update(Json{{"script", launch.script},
                    {"arguments", launch.arguments},
                    {"seed", launch.seed},
                    {"keeps_stdout_clear", launch.keeps_stdout_clear},
                    {"counts_steps", launch.resume_at || !launch.faults.list.empty()},
                    {"compares", launch.resume_at.has_value()}});
  const ScriptJobOptions options{.order = order,
                                 .processes = {.topology = launch.topology,
                                               .jobs = launch.jobs,
                                               .poison_seed = launch.seed,
                                               .real_ranks = run.real_ranks,
                                               .timeout = Seconds(launch.timeout_seconds),
                                               .role = "shardsim.launch.rank",
                                               .may_exit = true},
                                 .observes = run.depth == Depth::values,
                                 .faults = launch.faults.list,
                                 .log_prefix = fs::absolute(launch.logs) / "rank-"};
  ScriptJob job(host, options, report);
  try {
    if (launch.resume_at) interrupt_and_resume(host, job, options, *launch.resume_at, report);
    while (is_clean(run.results) && job.advance()) {
      // To its end.
    }
  } catch (const RefusedConfig& refusal) {
    throw formats::InputError({launch.script}, refusal.what());
  } catch (const Unsupported& reason) {
    run.results.undecided = reason.what();
  }
  conclude(launch, job, report);
  return report;
}

}  // namespace shardsim::harness::python
