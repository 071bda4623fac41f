#include "harness/targets/python/launch.h"

#include "harness/targets/engine/footprint.h"
#include "harness/targets/python/script_target.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

namespace fs = std::filesystem;

// The model is not known yet. The last rank has the last shard, primary or secondary, of each.
std::vector<int> real_ranks_of(const ForkServer& server, const Launch& launch) {
  // A Trainer's rank takes about twice what a scenario's does; a restart runs beside the first job.
  const double bytes = 2 * server.process_bytes() * (launch.resume_at ? 2 : 1);
  const auto [dp, ranks_per_node] = launch.topology;
  std::vector<int> ranks = launch.selection.ranks;
  if (ranks.empty() && dp * bytes + server_bytes <= available_memory_bytes()) return {};
  if (ranks.empty()) {
    for (const int rank : {1, ranks_per_node - 1, ranks_per_node, dp / 2, dp - 1}) {
      ranks.push_back(std::min(rank, dp - 1));
    }
  }
  for (const sim::Fault& fault : launch.faults.list) ranks.push_back(fault.rank);
  return named_ranks(ranks, dp);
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

Report run_script(ForkServer& server, const Launch& launch) {
  Json settings{{"script", launch.script},
                {"arguments", launch.arguments},
                {"allows_writes", launch.allows_writes},
                {"allows_network", launch.allows_network}};
  settings.update(server.import_for(settings));
  const std::string release = server.version_of("deepspeed");
  const std::vector<int> real_ranks = real_ranks_of(server, launch);
  const RunOptions options{.jobs = launch.jobs, .depth = launch.selection.depth_with(real_ranks)};
  settings.update(Json{{"seed", launch.seed},
                       {"keeps_stdout_clear", launch.keeps_stdout_clear},
                       {"observes", options.depth == Depth::values},
                       {"counts_steps", launch.resume_at || !launch.faults.list.empty()},
                       {"compares", launch.resume_at.has_value()}});

  fs::create_directories(launch.logs);
  const PythonJobOptions processes{.topology = launch.topology,
                                   .jobs = launch.jobs,
                                   .poison_seed = launch.seed,
                                   .real_ranks = real_ranks,
                                   .timeout = Seconds(launch.timeout_seconds),
                                   .settings = settings,
                                   .is_script = true};
  ScriptTarget target(server, {processes, options, launch.faults, launch.logs, launch.resume_at});
  Report report = run(
      target,
      {.scenario = launch.script,
       .script = ScriptDetails{launch.arguments, launch.logs},
       .seed = launch.seed,
       .dp = launch.topology.ranks,
       .target = release.empty() ? "torch " + server.version_of("torch") : "deepspeed " + release,
       .real_ranks = real_ranks},
      launch.faults, options);
  if (report.is_config_refused)
    throw formats::InputError({launch.script}, report.results.undecided);
  report.set_real_ranks(real_ranks);
  return report;
}

}  // namespace shardsim::harness::python
