#include "cli/fuzz_command.h"

#include <iomanip>
#include <iostream>

#include "bridge/resources.h"
#include "cli/interrupt.h"
#include "cli/progress_bar.h"
#include "cli/scenario_files.h"
#include "cli/summary.h"
#include "formats/document.h"
#include "formats/file.h"
#include "property_tests/campaign.h"
#include "property_tests/known.h"
#include "property_tests/worker.h"
#include "scenarios/deepspeed_writer.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using scenarios::Verdict;

constexpr double default_seconds = 60;
constexpr double ticks = 1000;
// A trial there takes half a second, and a campaign may have dozens of findings.
constexpr fuzz::Duration shrinking_on_deepspeed{60};

struct Quarry {
  std::string deepspeed;  // As a Worker takes it.
  std::string release;

  // Installs the release, and shows that it can be loaded, before any worker needs it.
  explicit Quarry(const CommonArguments& common) {
    if (common.on_engine()) return;
    deepspeed = common.target;
    bridge::Host host(deepspeed);
    host.import({"deepspeed"});
    release = host.version_of("deepspeed");
  }

  std::string name() const { return deepspeed.empty() ? "engine" : "deepspeed " + release; }
};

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
             const std::string& origin, std::string_view label = "FAIL") {
  const std::string text = formats::format_yaml(failure.scenario);
  const fs::path file = write_scenario(common.out.value_or("out"), stem, text);
  const std::string replay =
      concat(shell_word(common.program), " run ", shell_word(file), target_flag(common));
  const char* caveat =
      failure.reproduces ? "; shrinking ran out of time" : "; it did not fail so again";
  if (!common.json) {
    const bool is_brief = label != "FAIL";
    std::cout << label << " " << failure.trial.check << "  " << origin
              << (failure.is_minimal || is_brief ? "" : caveat) << "\n"
              << indented(failure.trial.message, 2) << (is_brief ? "" : indented(text, 4))
              << "  replay: " << replay << "\n"
              << std::flush;
  }
  return {{"check", failure.trial.check},
          {"message", failure.trial.message},
          {"cause", failure.trial.cause()},
          {"scenario", file},
          {"replay", replay},
          {"size", size_of(file)},
          {"reproduces", failure.reproduces},
          {"minimal", failure.is_minimal}};
}

std::optional<scenarios::TrainingConfig> held_config(const FuzzArguments& arguments) {
  if (!arguments.config) return std::nullopt;
  // Those of the generated language models and programs.
  constexpr int64_t hidden_size = 4;
  constexpr int64_t steps = 10;
  const formats::Value trainer = scenarios::parse_trainer_flags(arguments.trainer);
  return scenarios::parse_deepspeed_config(formats::read_document(*arguments.config),
                                           {.hidden_size = hidden_size,
                                            .total_steps = steps,
                                            .trainer = {&trainer},
                                            .needs_stage = true});
}

fuzz::Campaign hunt(const CommonArguments& common, const FuzzArguments& arguments,
                    const Quarry& quarry, const std::set<std::string>& baseline,
                    const std::optional<scenarios::TrainingConfig>& config) {
  fuzz::CampaignOptions options{.seed = arguments.seed,
                                .cases = arguments.cases,
                                .until_first_failure = arguments.until_first_failure,
                                .baseline = baseline,
                                .deepspeed = quarry.deepspeed,
                                .config = config,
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
                 bool holds_config, Verdict verdict) {
  const double seconds = tally.elapsed.count();
  std::cout << std::fixed << std::setprecision(0) << count_of(tally.cases, "case") << " in "
            << seconds << " s (" << 60 * static_cast<double>(tally.cases) / std::max(seconds, 1e-3)
            << " a minute): " << tally.failures << " failed, " << tally.inconclusive
            << " could not be judged, " << tally.repeated << " were run twice\n"
            << tally.coverage.size() - unreached.size() << " of " << tally.coverage.size()
            << " situations reached\n";
  for (const std::string& name : unreached) {
    // One configuration rules out most of them.
    if (!holds_config) std::cout << "  never reached: " << name << "\n";
  }
  for (const auto& [reason, cases] : tally.obstacles) {
    std::cout << "  " << count_of(cases, "case") << " not judged: " << reason << "\n";
  }
  std::cout << shout(verdict) << "\n";
}

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) std::cout << "note: " << note << "\n";
}

}  // namespace

ExitCode fuzz_command(const CommonArguments& common, const FuzzArguments& arguments) {
  formats::require_writable_folder(common.out.value_or("out"));
  std::set<std::string> baseline;
  if (arguments.baseline) baseline = fuzz::read_baseline(*arguments.baseline);
  const std::optional<scenarios::TrainingConfig> config = held_config(arguments);
  const std::vector<std::string> notes = config ? config->notes : std::vector<std::string>();
  if (!common.json) print_notes(notes);
  const Scratch scratch;
  const Quarry quarry(common);
  std::map<std::string, fuzz::KnownFinding> known;
  if (!common.on_engine())
    known = fuzz::read_known_findings(bridge::resource("regressions"), quarry.release);

  auto [tally, bugs] = hunt(common, arguments, quarry, baseline, config);
  for (fuzz::Bug& bug : bugs) {
    const std::string cause = bug.failure.trial.cause();
    bug.wants_shrinking =
        !baseline.contains(cause) && (arguments.baseline || !known.contains(cause));
  }
  if (const int64_t count = std::ranges::count_if(bugs, &fuzz::Bug::wants_shrinking);
      count > 0 && has_terminal()) {
    std::cerr << "shrinking " << count_of(count, "finding") << "\n";
  }
  Json findings = Json::array();
  bool has_new = false;
  const auto take = [&](const fuzz::Bug& bug) {
    const std::string cause = bug.failure.trial.cause();
    const auto record = known.find(cause);
    std::string origin =
        concat(count_of(bug.cases, "case"), ", the first of them number ", bug.index);
    if (record != known.end()) {
      origin += concat("; regressions/", record->second.regression, " fails so on ",
                       join(record->second.releases));
    }
    const bool is_new = !baseline.contains(cause);
    has_new = has_new || is_new;
    Json finding = present(common, bug.failure, bug.failure.trial.check, origin,
                           bug.wants_shrinking ? "FAIL" : "KNOWN");
    finding.update(
        Json{{"cases", bug.cases},
             {"first_case", bug.index},
             {"seconds", bug.found_after.count()},
             {"known",
              record == known.end() ? Json() : Json("regressions/" + record->second.regression)},
             {"new", is_new}});
    findings.push_back(std::move(finding));
  };
  fuzz::shrink_bugs(bugs, common.jobs, quarry.deepspeed,
                    common.on_engine() ? fuzz::patience : shrinking_on_deepspeed, take);

  std::vector<std::string> unreached;
  for (const auto& [name, cases] : tally.coverage) {
    if (cases == 0) unreached.push_back(name);
  }
  Verdict verdict = tally.cases > tally.inconclusive ? Verdict::pass : Verdict::inconclusive;
  if (has_new) verdict = Verdict::fail;
  if (!common.json) print_tally(tally, unreached, config.has_value(), verdict);
  return conclude(common,
                  {{"format", 1},
                   {"verdict", name_of(verdict)},
                   {"target", quarry.name()},
                   {"seed", arguments.seed},
                   {"cases", tally.cases},
                   {"inconclusive", tally.inconclusive},
                   {"obstacles", tally.obstacles},
                   {"repeated", tally.repeated},
                   {"seconds", tally.elapsed.count()},
                   {"coverage", tally.coverage},
                   {"unreached", unreached},
                   {"config", config ? to_deepspeed_json(*config) : Json()},
                   {"notes", notes},
                   {"findings", findings}},
                  verdict);
}

ExitCode shrink_command(const CommonArguments& common, const ShrinkArguments& arguments) {
  formats::require_writable_folder(common.out.value_or("out"));
  const Scratch scratch;
  scenarios::parse_scenario(
      formats::read_document(arguments.path));  // For errors with its own lines.
  const Quarry quarry(common);
  std::vector<fuzz::Bug> bugs(1);
  fuzz::Failure& failure = bugs[0].failure;
  failure.scenario = fuzz::self_contained(arguments.path);
  failure.trial =
      fuzz::Worker(fuzz::patience, quarry.deepspeed).run(failure.scenario, /*twice=*/true);
  // Any scenario that does nothing would lack the expected finding too.
  const fuzz::Trial& trial = failure.trial;
  if (trial.outcome != fuzz::Trial::Outcome::fail || trial.check == "expect") {
    throw formats::InputError({arguments.path},
                              (trial.message.empty() ? "does not fail" : trial.message) +
                                  ", so there is nothing to shrink");
  }
  Json findings = Json::array();
  fuzz::shrink_bugs(bugs, 1, quarry.deepspeed, fuzz::patience, [&](const fuzz::Bug& bug) {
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
