#include "cli/commands.h"

#include <algorithm>
#include <iostream>
#include <mutex>
#include <nlohmann/json.hpp>

#include "cli/interrupt.h"
#include "cli/progress_bar.h"
#include "cli/summary.h"
#include "harness/targets/engine/footprint.h"
#include "harness/targets/scenario_target.h"
#include "property_tests/sweep.h"
#include "sim/cluster.h"
#include "support/formats/document.h"
#include "support/named.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

using harness::Sweep;

constexpr size_t max_shown = 5;

void print_misses(const Sweep::Result& result) {
  for (const Sweep::Miss& miss :
       std::span(result.misses).first(std::min(result.misses.size(), max_shown))) {
    std::cout << describe(miss.finding, upper_case(miss.verdict)) << "  replay it with: faults: ["
              << scenarios::format_fault(miss.fault) << "]\n";
  }
  if (result.misses.size() > max_shown) {
    std::cout << "and " << result.misses.size() - max_shown << " more, which the report lists\n";
  }
}

void print(const Sweep::Result& result) {
  std::cout << result.undisturbed.scenario << "\n  " << result.fault << " at "
            << count_of(result.points, "point") << ", of which " << result.stops
            << " stopped the job or a load\n";
  if (result.undisturbed.verdict() != harness::Verdict::pass) {
    std::cout << "  the scenario does not pass without a fault; see what 'run' says of it\n";
  } else if (result.points == 0) {
    std::cout << "  the program makes no call at which this fault can fire\n";
  }
  print_misses(result);
  std::cout << upper_case(result.verdict()) << "\n";
}

}  // namespace

ExitCode sweep_command(const CommonArguments& common, const SweepArguments& arguments) {
  const scenarios::Scenario scenario =
      scenarios::parse_scenario(formats::read_document(arguments.path), arguments.overrides);
  harness::expected_finding_of(scenario);
  const int dp = scenarios::largest_dp(scenario);
  if (std::ranges::any_of(arguments.ranks, [&](int rank) { return rank >= dp; })) {
    throw formats::InputError(scenario.dp_location, concat("--ranks must be from 0 to ", dp - 1));
  }
  const double available_bytes = harness::available_memory_bytes();
  harness::require_fit(scenario, common.jobs, available_bytes);
  const double room = std::min(available_bytes / harness::estimate_footprint_bytes(scenario, 1),
                               double{sim::max_ranks} / dp);

  const Scratch scratch;
  std::mutex mutex;
  Sweep::Result so_far{.undisturbed = {.scenario = scenario.file}};
  const auto unfinished = [&] {
    nlohmann::ordered_json report = to_json(so_far);
    if (so_far.verdict() != harness::Verdict::fail) report["verdict"] = "inconclusive";
    report["notes"] = {interrupted_note};
    return report;
  };
  const OnInterrupt on_interrupt(common, [&] {
    const std::scoped_lock lock(mutex);
    if (!common.json) print_misses(so_far);
    conclude(common, unfinished(), harness::Verdict::inconclusive);
    scratch.remove();
  });
  const Sweep sweep(scenario, named(sim::fault_kinds(), arguments.fault), arguments.ranks,
                    common.jobs);
  std::optional<ProgressBar> progress(
      std::in_place, concat(count_of(sweep.points(), "run"), " with ", arguments.fault),
      static_cast<double>(sweep.points()));
  const auto on_progress = [&](const Sweep::Result& result) {
    progress->tick();
    const std::scoped_lock lock(mutex);
    if (result.misses.size() == so_far.misses.size()) return;
    so_far = result;
    if (result.misses.size() <= max_shown) write_reports(common, unfinished());
  };
  const Sweep::Result result =
      sweep.run(std::clamp(static_cast<int>(room), 1, common.jobs), on_progress);
  progress.reset();
  if (!common.json) print(result);
  return conclude(common, to_json(result), result.verdict());
}

}  // namespace shardsim::cli
