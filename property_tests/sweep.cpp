#include "property_tests/sweep.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "sim/cluster.h"
#include "support/ordered_loop.h"
#include "support/temporary_folder.h"
#include "support/text.h"

namespace shardsim::harness {

Verdict Sweep::Result::verdict() const {
  if (undisturbed.verdict() != Verdict::pass) return undisturbed.verdict();
  if (std::ranges::count(misses, Verdict::fail, &Miss::verdict) > 0) return Verdict::fail;
  return points == 0 || !misses.empty() ? Verdict::inconclusive : Verdict::pass;
}

Sweep::Sweep(Scenario scenario, const sim::FaultKind& kind, const std::vector<int>& ranks, int jobs)
    : scenario_(std::move(scenario)), kind_(kind) {
  scenario_.faults = {};
  scenario_.expected_finding.reset();
  std::vector<std::vector<int64_t>> calls(sim::max_ranks);
  const auto survey = [&](int rank, int64_t index, sim::Call call) {
    if (kind.can_fire_at(call) && (ranks.empty() || std::ranges::count(ranks, rank) > 0)) {
      calls[rank].push_back(index);
    }
  };
  const TemporaryFolder out;
  undisturbed_ =
      run_scenario(scenario_, *make_engine_executor(scenario_, {.jobs = jobs, .survey = survey}),
                   {.jobs = jobs, .out = out.path()});
  undisturbed_.exports.clear();
  if (undisturbed_.verdict() != Verdict::pass) return;
  for (int rank = 0; rank < std::ssize(calls); ++rank) {
    for (const int64_t index : calls[rank]) {
      points_.push_back({.kind = &kind, .rank = rank, .at = index});
    }
  }
}

Sweep::Result Sweep::run(int jobs, const std::function<void(const Result&)>& on_progress) const {
  Result result{.fault = kind_.name, .undisturbed = undisturbed_, .points = points()};
  ordered_loop(
      points(), jobs, [&](int64_t i) { return try_point(points_[i]); },
      [&](int64_t /*i*/, const Result& one) {
        result.stops += one.stops;
        std::ranges::copy(one.misses, std::back_inserter(result.misses));
        on_progress(result);
      });
  return result;
}

Sweep::Result Sweep::try_point(const sim::Fault& fault) const {
  Scenario scenario = scenario_;
  scenario.faults = {{fault}, {{scenario.file}}};
  const TemporaryFolder out;
  const Report report = run_scenario(scenario, {.out = out.path()});
  require_fired(scenario.faults, report);
  const std::vector<Finding>& findings = report.results.findings;
  const auto miss = [&](Verdict verdict, const Finding& finding) {
    return Result{.stops = report.stops.empty() ? 0 : 1, .misses = {{fault, verdict, finding}}};
  };
  const auto complaint = [&](const std::string& message) {
    return Finding{"recovery", report.results.step, {fault.rank}, "", message};
  };

  if (kind_.promise == sim::Promise::none) {
    const std::string missed_fault = report.missed_fault();
    return missed_fault.empty() ? Result() : miss(Verdict::fail, complaint(missed_fault));
  }
  if (!findings.empty()) return miss(Verdict::fail, findings[0]);
  if (report.verdict() != Verdict::pass) {
    return miss(Verdict::inconclusive, complaint(join(report.notes, "\n")));
  }
  if (kind_.promise == sim::Promise::same_result && report.digest != undisturbed_.digest) {
    return miss(Verdict::fail, complaint("the result differs from that of the undisturbed run"));
  }
  return {.stops = report.stops.empty() ? 0 : 1};
}

nlohmann::ordered_json to_json(const Sweep::Result& result) {
  nlohmann::ordered_json findings = nlohmann::ordered_json::array();
  for (const auto& [fault, verdict, finding] : result.misses) {
    findings.push_back(to_json(finding));
    findings.back()["verdict"] = name_of(verdict);
    findings.back()["fault"] = {
        {"kind", fault.kind->name}, {"rank", fault.rank}, {"at", std::get<int64_t>(fault.at)}};
  }
  return {{"format", 1},
          {"scenario", result.undisturbed.scenario},
          {"verdict", name_of(result.verdict())},
          {"fault", result.fault},
          {"cases", result.points},
          {"stopped", result.stops},
          {"findings", findings},
          {"undisturbed", to_json(result.undisturbed)}};
}

}  // namespace shardsim::harness
