#include "property_tests/script_run.h"

#include "harness/targets/python/launch.h"
#include "support/temporary_folder.h"

namespace shardsim::fuzz {
namespace {

using harness::python::RankSelection;

constexpr int most_real_ranks = 16;

harness::python::Launch plain_launch(const std::string& script, int dp,
                                     const TemporaryFolder& folder) {
  return {.script = script,
          .steps = 0,
          .is_full_size = true,
          .topology = {.ranks = dp},
          .allows_writes = true,
          .allows_network = true,
          .logs = folder.path() / "logs",
          .is_quiet = true};
}

}  // namespace

std::string script_of(const nlohmann::ordered_json& script_case, const formats::Location& where,
                      harness::python::ForkServer& server) {
  const auto written = server.ask({{"do", "write_script"}, {"case", script_case}});
  if (written.contains("complaint"))
    throw formats::InputError(where, written["complaint"].get<std::string>());
  return written.at("script");
}

harness::Report run_written_script(const std::string& source,
                                   const nlohmann::ordered_json& script_case,
                                   const RankSelection& selection, int jobs,
                                   harness::python::ForkServer& server,
                                   const harness::OnObserved& on_observed) {
  const int dp = script_case.at("dp");
  const TemporaryFolder folder;
  harness::python::Launch launch = plain_launch(folder.write("job.py", source), dp, folder);
  launch.jobs = jobs;
  launch.working_folder = folder.path();
  launch.selection = selection;
  if (script_case.contains("resume_dp")) {
    launch.resume_at = 0;
    launch.resumes_after_its_end = true;
    launch.resume_dp = script_case["resume_dp"];
  }
  if (dp > most_real_ranks && selection.kind == RankSelection().kind)
    launch.selection.kind = RankSelection::Kind::edges;
  try {
    harness::Report report = run_script(server, launch, {.on_observed = on_observed});
    report.scenario.clear();
    report.script.value().logs.clear();
    return report;
  } catch (const formats::InputError& refusal) {
    harness::Report report{.dp = dp, .target = server.describe()};
    report.is_config_refused = true;
    report.results.undecided = std::string(refusal.what()).substr(launch.script.size() + 2);
    return report;
  }
}

harness::Report run_for_errors(const std::string& file, const std::vector<std::string>& arguments,
                               int dp, harness::python::ForkServer& server) {
  const TemporaryFolder folder;
  harness::python::Launch launch = plain_launch(file, dp, folder);
  launch.arguments = arguments;
  launch.selection = {.kind = RankSelection::Kind::all, .errors_only = true};
  launch.is_test = true;
  return run_script(server, launch);
}

}  // namespace shardsim::fuzz
