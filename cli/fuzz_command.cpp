#include "cli/fuzz_command.h"

#include <iomanip>
#include <iostream>

#include "cli/interrupt.h"
#include "cli/progress_bar.h"
#include "cli/scenario_files.h"
#include "cli/summary.h"
#include "formats/document.h"
#include "formats/file.h"
#include "property_tests/campaign.h"
#include "property_tests/worker.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using scenarios::Verdict;

constexpr double default_seconds = 60;
constexpr double ticks = 1000;

// Null if the file is not a valid scenario.
Json size_of(const fs::path& file) {
  try {
    const scenarios::Scenario scenario = scenarios::parse_scenario(formats::read_document(file));
    return {{"ranks", scenarios::largest_dp(scenario)},
            {"parameters", scenario.job.parameters().size()},
            {"operations", scenario.program.size()}};
  } catch (const formats::InputError&) {
    return nullptr;
  }
}

// Writes the scenario, prints the finding, and returns its entry in a report.
Json present(const CommonArguments& common, const fuzz::Failure& failure, const std::string& stem,
             const std::string& origin) {
  const std::string text = formats::format_yaml(failure.scenario);
  const fs::path file = write_scenario(common.out.value_or("out"), stem, text);
  const std::string replay = concat(shell_word(common.program), " run ", shell_word(file));
  const char* caveat =
      failure.reproduces ? "; shrinking ran out of time" : "; it did not fail so again";
  if (!common.json) {
    std::cout << "FAIL " << failure.trial.check << "  " << origin
              << (failure.is_minimal ? "" : caveat) << "\n"
              << indented(failure.trial.message, 2) << indented(text, 4) << "  replay: " << replay
              << "\n"
              << std::flush;
  }
  return {{"check", failure.trial.check},
          {"message", failure.trial.message},
          {"scenario", file},
          {"replay", replay},
          {"size", size_of(file)},
          {"reproduces", failure.reproduces},
          {"minimal", failure.is_minimal}};
}

fuzz::Campaign hunt(const CommonArguments& common, const FuzzArguments& arguments) {
  fuzz::CampaignOptions options{.seed = arguments.seed,
                                .cases = arguments.cases,
                                .until_first_failure = arguments.until_first_failure,
                                .jobs = common.jobs};
  if (arguments.seconds || !arguments.cases) {
    options.time = fuzz::Duration(arguments.seconds.value_or(default_seconds));
  }
  ProgressBar progress("", ticks);
  options.on_case = [&](const fuzz::Tally& tally) {
    const double by_cases =
        options.cases ? static_cast<double>(tally.cases) / static_cast<double>(*options.cases) : 0;
    progress.update(ticks * std::max(by_cases, options.time ? tally.elapsed / *options.time : 0),
                    concat(count_of(tally.cases, "case"), ", ", count_of(tally.causes, "finding")));
  };
  return fuzz::run_campaign(options);
}

void print_tally(const fuzz::Tally& tally, const std::vector<std::string>& unreached,
                 Verdict verdict) {
  const double seconds = tally.elapsed.count();
  std::cout << std::fixed << std::setprecision(0) << count_of(tally.cases, "case") << " in "
            << seconds << " s (" << 60 * static_cast<double>(tally.cases) / std::max(seconds, 1e-3)
            << " a minute): " << tally.failures << " failed, " << tally.inconclusive
            << " could not be judged, " << tally.repeated << " were run twice\n"
            << tally.coverage.size() - unreached.size() << " of " << tally.coverage.size()
            << " situations reached\n";
  for (const std::string& name : unreached) std::cout << "  never reached: " << name << "\n";
  std::cout << shout(verdict) << "\n";
}

}  // namespace

ExitCode fuzz_command(const CommonArguments& common, const FuzzArguments& arguments) {
  formats::require_writable_folder(common.out.value_or("out"));
  const Scratch scratch;
  auto [tally, bugs] = hunt(common, arguments);
  if (has_terminal() && !bugs.empty()) {
    std::cerr << "shrinking " << count_of(std::ssize(bugs), "finding") << "\n";
  }
  Json findings = Json::array();
  fuzz::shrink_bugs(bugs, common.jobs, [&](const fuzz::Bug& bug) {
    Json finding =
        present(common, bug.failure, bug.failure.trial.check,
                concat(count_of(bug.cases, "case"), ", the first of them number ", bug.index));
    finding.update(Json{
        {"cases", bug.cases}, {"first_case", bug.index}, {"seconds", bug.found_after.count()}});
    findings.push_back(std::move(finding));
  });

  std::vector<std::string> unreached;
  for (const auto& [name, cases] : tally.coverage) {
    if (cases == 0) unreached.push_back(name);
  }
  Verdict verdict = tally.cases > tally.inconclusive ? Verdict::pass : Verdict::inconclusive;
  if (!bugs.empty()) verdict = Verdict::fail;
  if (!common.json) print_tally(tally, unreached, verdict);
  return conclude(common,
                  {{"format", 1},
                   {"verdict", name_of(verdict)},
                   {"seed", arguments.seed},
                   {"cases", tally.cases},
                   {"inconclusive", tally.inconclusive},
                   {"repeated", tally.repeated},
                   {"seconds", tally.elapsed.count()},
                   {"coverage", tally.coverage},
                   {"unreached", unreached},
                   {"findings", findings}},
                  verdict);
}

ExitCode shrink_command(const CommonArguments& common, const ShrinkArguments& arguments) {
  formats::require_writable_folder(common.out.value_or("out"));
  const Scratch scratch;
  scenarios::parse_scenario(
      formats::read_document(arguments.path));  // For errors with its own lines.
  std::vector<fuzz::Bug> bugs(1);
  fuzz::Failure& failure = bugs[0].failure;
  failure.scenario = fuzz::self_contained(arguments.path);
  failure.trial = fuzz::Worker(fuzz::patience).run(failure.scenario, /*twice=*/true);
  // Any scenario that does nothing would lack the expected finding too.
  const fuzz::Trial& trial = failure.trial;
  if (trial.outcome != fuzz::Trial::Outcome::fail || trial.check == "expect") {
    throw formats::InputError({arguments.path},
                              (trial.message.empty() ? "does not fail" : trial.message) +
                                  ", so there is nothing to shrink");
  }
  Json findings = Json::array();
  fuzz::shrink_bugs(bugs, 1, [&](const fuzz::Bug& bug) {
    findings.push_back(present(
        common, bug.failure, fs::path(arguments.path).stem().string() + "-shrunk", arguments.path));
  });
  return conclude(common,
                  {{"format", 1},
                   {"verdict", "fail"},
                   {"scenario", findings[0]["scenario"]},
                   {"findings", findings}},
                  Verdict::fail);
}

}  // namespace shardsim::cli
