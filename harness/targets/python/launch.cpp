#include "harness/targets/python/launch.h"

#include "harness/targets/engine/footprint.h"
#include "harness/targets/python/equivalent_job.h"
#include "harness/targets/python/script_target.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

namespace fs = std::filesystem;

// A script's rank takes seconds.
constexpr int most_ranks_of_equivalent_script = 16;
constexpr const char* equivalent_name = "equivalent-";

// Two follow the restart, and any fault.
int64_t least_steps(const Launch& launch) {
  int64_t last = launch.resume_at.value_or(0);
  for (const sim::Fault& fault : launch.faults.list) last = std::max(last, fault.step.value_or(0));
  return last + 2;
}

Restart restart_of(const Launch& launch, PythonJobOptions processes) {
  processes.topology.ranks = launch.resume_dp.value_or(processes.topology.ranks);
  for (const std::string& word : launch.resume_arguments)
    processes.settings["arguments"].push_back(word);
  return {.at = launch.resume_at.value(),
          .processes = std::move(processes),
          .awaits_end = launch.resumes_after_its_end};
}

// With its restart, if it has one. `real` is null if all ranks are.
Report run_job(ForkServer& server, const Launch& launch, Json settings, RealRanks* real,
               const Progress& progress) {
  const RunOptions options{
      .jobs = launch.jobs, .depth = launch.selection.depth(), .on_observed = progress.on_observed};
  settings.update(Json{{"steps", launch.steps ? Json(*launch.steps) : Json()},
                       {"least_steps", least_steps(launch)},
                       {"resume_at", launch.resume_at.value_or(0)},
                       {"observes", options.depth == Depth::values},
                       {"counts_steps", launch.resume_at || !launch.faults.list.empty()},
                       {"compares", launch.resume_at.has_value()}});
  const std::string name = settings.contains("resized") ? equivalent_name : "";
  const PythonJobOptions processes{.topology = launch.topology,
                                   .jobs = launch.jobs,
                                   .poison_seed = launch.seed,
                                   .real = real,
                                   .timeout = Seconds(launch.timeout_seconds),
                                   .settings = std::move(settings),
                                   .is_script = true};
  const Report blank{.scenario = launch.script,
                     .script = ScriptDetails{launch.arguments, launch.logs},
                     .seed = launch.seed,
                     .dp = launch.topology.ranks,
                     .target = server.describe()};
  ScriptOptions main{processes, options, launch.faults, launch.logs, {}, name};
  main.progress = progress.on_step;
  if (launch.resume_at) main.restart = restart_of(launch, processes);
  const bool is_killed = launch.resume_at && !launch.resumes_after_its_end;
  if (const Json spare = is_killed ? server.isolate() : Json(); !spare.is_null()) {
    // First, and with files of its own, so that it and the other two cannot disturb one another.
    ScriptOptions alone{processes, options, {}, launch.logs, {}, name, "undisturbed-"};
    alone.processes.settings.update(Json{{"isolation", spare}, {"is_quiet", true}});
    ScriptTarget undisturbed(server, alone);
    Report report = run(undisturbed, blank, {}, options);
    if (!report.results.findings.empty()) return report;
    main.restart->undisturbed = undisturbed.steps();
  }
  ScriptTarget target(server, main);
  return run(target, blank, launch.faults, options);
}

// A restart, and the fault that it follows, are left to the equivalent job.
Report run_with_stand_ins(ForkServer& server, Launch launch, Json settings, RealRanks& real,
                          const Progress& progress) {
  if (std::exchange(launch.resume_at, std::nullopt)) launch.faults = {};
  bool has_started = false;
  return real.run([&] {
    if (std::exchange(has_started, true)) {
      progress.on_new_start(real.ranks().empty() ? "on all ranks"
                                                 : "on " + format_ranks(real.ranks()));
      if (!launch.allows_writes) settings["isolation"] = server.isolate();
      for (const int rank : real.ranks()) fs::remove(launch.logs / concat("rank-", rank, ".log"));
    }
    return run_job(server, launch, settings, &real, progress);
  });
}

Launch resized(Launch launch, const EquivalentJob& job) {
  const int full_dp = std::exchange(launch.topology, job.topology).ranks;
  for (sim::Fault& fault : launch.faults.list) fault.rank = job.counterpart_of(fault.rank, full_dp);
  if (launch.resume_dp) launch.resume_dp = job.counterpart_of_dp(*launch.resume_dp, full_dp);
  if (!launch.resume_at) launch.faults = {};
  return launch;
}

// Returns why it could not be run, if so.
std::string run_equivalent(ForkServer& server, const Launch& launch, Json settings,
                           const EquivalentJob& job, const std::set<std::string>& covers,
                           const Progress& progress, Report& report) {
  settings.update(Json{{"isolation", server.isolate()},
                       {"is_quiet", true},
                       {"resized", {{"hpz", job.hpz}, {"shard_ranks", job.shard_ranks}}}});
  if (settings["isolation"].is_null())
    return "an equivalent job cannot be kept from your files here";
  progress.on_new_start(
      concat("as an equivalent job on ", job.topology.ranks, " ranks, for ", join(covers)));
  Report small = run_job(server, resized(launch, job), settings, nullptr, progress);
  // What the full job got past can only have failed for the number of ranks.
  if (small.steps.empty() && !report.steps.empty() && small.verdict() != Verdict::pass) {
    const std::vector<Finding>& findings = small.results.findings;
    if (findings.empty() || findings[0].check == "error") {
      const std::string& cause = findings.empty() ? small.results.undecided : findings[0].message;
      return concat("the script does not start on ", job.topology.ranks,
                    " ranks: ", cause.substr(0, cause.find('\n')));
    }
  }
  report.results.coverage["saves"] = small.results.coverage["saves"];
  report.script.value().accommodations.merge(small.script.value().accommodations);
  add_equivalent(report, job, std::move(small), covers);
  return "";
}

}  // namespace

std::vector<fs::path> log_files(const Launch& launch) {
  std::vector<fs::path> files;
  const int ranks = std::max(launch.topology.ranks, launch.resume_dp.value_or(1));
  for (const auto& [name, count] :
       {std::pair("", ranks), std::pair(equivalent_name, 2 * most_ranks_of_equivalent_script)}) {
    for (int rank = 0; rank < count; ++rank) {
      for (const char* start : {"", "undisturbed-", "restarted-"}) {
        if (launch.resume_at || *start == '\0')
          files.push_back(launch.logs / concat(name, start, "rank-", rank, ".log"));
      }
    }
  }
  return files;
}

Report run_script(ForkServer& server, const Launch& launch, const Progress& progress) {
  Json settings{{"script", launch.script},
                {"is_module", launch.is_module},
                {"arguments", launch.arguments},
                {"allows_writes", launch.allows_writes},
                {"allows_network", launch.allows_network}};
  settings.update(server.import_for(settings));
  if (launch.allows_writes && launch.prefers_own_files) {
    if (const Json own = server.isolate(); !own.is_null()) settings["isolation"] = own;
  }
  settings.update(Json{{"seed", launch.seed},
                       {"full_dp", launch.topology.ranks},
                       {"local_rank_flag", launch.local_rank_flag},
                       {"is_full_size", launch.is_full_size},
                       {"plans", launch.plans},
                       {"is_quiet", launch.is_quiet},
                       {"is_test", launch.is_test},
                       {"working_folder", launch.working_folder},
                       {"keeps_stdout_clear", launch.keeps_stdout_clear}});
  fs::create_directories(launch.logs);

  const double bytes = settings.at("process_bytes");
  const int room = std::max(1, static_cast<int>((available_memory_bytes() - server_bytes) / bytes));
  RankSelection selection = launch.selection;
  if (selection.kind == RankSelection::Kind::automatic && launch.resume_dp > room)
    selection.kind = RankSelection::Kind::edges;
  std::vector<int> needed;
  needed.reserve(launch.faults.list.size());
  for (const sim::Fault& fault : launch.faults.list) needed.push_back(fault.rank);
  RealRanks real(selection, launch.topology, launch.seed, room, needed);
  const bool has_stand_ins = !real.ranks().empty();
  Report report = has_stand_ins ? run_with_stand_ins(server, launch, settings, real, progress)
                                : run_job(server, launch, settings, nullptr, progress);
  if (report.is_config_refused)
    throw formats::InputError({launch.script}, report.results.undecided);

  std::set<std::string> left = real.left_over();
  if (has_stand_ins && launch.resume_at) left.insert("the restart");
  if (left.empty() || launch.plans || !report.results.findings.empty()) return report;
  const auto job = find_equivalent_job(real.layout(), launch.topology,
                                       std::min(room, most_ranks_of_equivalent_script));
  const std::string obstacle =
      job ? run_equivalent(server, launch, settings, *job, left, progress, report)
          : "no small job is equivalent";
  if (obstacle.empty()) return report;
  const std::string lack = lack_of_equivalent(left, obstacle);
  report.results.coverage["saves"] = {.obstacle = lack};
  // A pass never depends on a save's being checked.
  if (left != std::set<std::string>{"saves"}) report.note(report.results.undecided = lack);
  return report;
}

}  // namespace shardsim::harness::python
