#include "cli/commands.h"

#include <iostream>

#include "cli/campaign_report.h"
#include "cli/interrupt.h"
#include "cli/own_job.h"
#include "cli/progress_bar.h"
#include "cli/scenario_files.h"
#include "harness/targets/scenario_target.h"
#include "property_tests/campaign.h"
#include "property_tests/known.h"
#include "property_tests/worker.h"
#include "support/formats/document.h"
#include "support/formats/file.h"
#include "support/process/resources.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using harness::Verdict;

constexpr double default_seconds = 60;
constexpr double ticks = 1000;
// A trial there takes half a second, and a campaign may have dozens of findings.
constexpr fuzz::Duration shrinking_on_deepspeed{60};

struct CampaignTarget {
  std::string deepspeed;  // As a Worker takes it.
  std::string release;

  // Installs the release, and shows that it can be loaded and takes the configuration, before any
  // worker needs it.
  explicit CampaignTarget(const CommonArguments& common,
                          const std::optional<scenarios::TrainingConfig>& config = std::nullopt) {
    if (common.on_engine()) return;
    deepspeed = common.target;
    harness::python::ForkServer server(deepspeed);
    server.import({"deepspeed"});
    if (config) require_accepted(server, *config);
    release = server.version_of("deepspeed");
  }

  std::string name() const { return deepspeed.empty() ? "engine" : "deepspeed " + release; }
};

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

fuzz::CampaignOptions options_of(const CommonArguments& common, const FuzzArguments& arguments) {
  fuzz::CampaignOptions options{.seed = arguments.seed,
                                .cases = arguments.cases,
                                .until_first_failure = arguments.until_first_failure,
                                .config = held_config(arguments),
                                .jobs = common.jobs};
  if (arguments.seconds || !arguments.cases) {
    options.time = fuzz::Duration(arguments.seconds.value_or(default_seconds));
  }
  if (arguments.baseline)
    options.established = options.baseline = fuzz::read_baseline(*arguments.baseline);
  if (!common.on_engine()) {
    options.deepspeed = common.target;
    options.shrinking_time = shrinking_on_deepspeed;
  }
  return options;
}

CampaignReport::Context context_of(const CommonArguments& common,
                                   const fuzz::CampaignOptions& options) {
  const CampaignTarget target(common, options.config);
  CampaignReport::Context context{.target = target.name()};
  if (!common.on_engine()) {
    context.known = fuzz::read_known_findings(resource("regressions"), target.release);
  }
  if (!options.config) return context;
  context.notes = options.config->notes;
  if (common.on_engine()) {
    options.config->written.require_stage_3("shardsim's engine");
    ask_deepspeed(common, *options.config, context.notes);
    context.notes.emplace_back(
        "the cases run on shardsim's own engine, which proves nothing about DeepSpeed; see "
        "--target");
  }
  return context;
}

void hunt(fuzz::Campaign& campaign, const fuzz::CampaignOptions& options,
          const fuzz::Campaign::Look& on_bugs) {
  ProgressBar progress("", ticks);
  const auto on_case = [&](const fuzz::Tally& tally, const fuzz::Triage& triage) {
    const double by_cases =
        options.cases ? static_cast<double>(tally.cases) / static_cast<double>(*options.cases) : 0;
    progress.update(ticks * std::max(by_cases, options.time ? tally.elapsed / *options.time : 0),
                    concat(count_of(tally.cases, "case"), ", ",
                           count_of(std::ssize(triage.bugs()), "finding")));
  };
  campaign.hunt(on_case, on_bugs);
}

}  // namespace

ExitCode fuzz_command(const CommonArguments& common, const FuzzArguments& arguments) {
  formats::require_writable_folder(common.folder());
  fuzz::CampaignOptions options = options_of(common, arguments);
  CampaignReport::Context context = context_of(common, options);
  for (const std::string& note : context.notes) {
    if (!common.json) std::cout << "note: " << note << "\n";
  }
  for (const fuzz::KnownFinding& known : context.known) {
    if (!arguments.baseline) options.established.push_back(known.cause);
  }
  CampaignReport report(common, options, std::move(context));
  fuzz::Campaign campaign(options);
  const Scratch scratch;
  // The lock is held while the reports are written, and nothing may write them again afterwards.
  bool has_concluded = false;
  ExitCode code = ExitCode::inconclusive;
  const auto finish = [&](bool is_interrupted) {
    campaign.look([&](const fuzz::Tally& tally, const fuzz::Triage& triage) {
      if (!std::exchange(has_concluded, true))
        code = report.conclude(tally, triage, is_interrupted);
    });
  };
  const auto on_bugs = [&](const fuzz::Tally& tally, const fuzz::Triage& triage) {
    if (!has_concluded) report.write(tally, triage);
  };
  const OnInterrupt on_interrupt(common, [&] {
    finish(/*is_interrupted=*/true);
    scratch.remove();
  });
  hunt(campaign, options, on_bugs);
  campaign.look([](const fuzz::Tally& tally, const fuzz::Triage& /*triage*/) {
    if (tally.failures > 0 && has_terminal()) std::cerr << "shrinking\n";
  });
  campaign.shrink_bugs(on_bugs);
  finish(/*is_interrupted=*/false);
  return code;
}

ExitCode shrink_command(const CommonArguments& common, const ShrinkArguments& arguments) {
  formats::require_writable_folder(common.folder());
  const Scratch scratch;
  const OnInterrupt on_interrupt(common, [&] { scratch.remove(); });
  // For errors with its own lines.
  harness::expected_finding_of(scenarios::parse_scenario(formats::read_document(arguments.path)));
  const CampaignTarget target(common);
  const Json scenario = fuzz::self_contained(arguments.path);
  const fuzz::Trial trial =
      fuzz::Worker(fuzz::time_limit, target.deepspeed).run(scenario, /*twice=*/true);
  // Any scenario that does nothing would lack the expected finding too.
  if (trial.verdict != harness::Verdict::fail || trial.check == "expect") {
    throw formats::InputError({arguments.path},
                              (trial.message.empty() ? "does not fail" : trial.message) +
                                  ", so there is nothing to shrink");
  }
  const fuzz::Failure shrunk =
      fuzz::shrink_in_worker({scenario, trial}, target.deepspeed, fuzz::time_limit);
  const fs::path file =
      write_scenario(common.folder(), fs::path(arguments.path).stem().string() + "-shrunk",
                     formats::format_yaml(shrunk.scenario));
  const fuzz::Cause cause{trial.symptom(), fuzz::common_to(fuzz::features_of(scenario),
                                                           fuzz::features_of(shrunk.scenario))};
  const Json finding = finding_json(common, shrunk, cause, file);
  if (!common.json) print_finding(finding, shrunk, arguments.path);
  return conclude(common,
                  {{"format", 1},
                   {"verdict", "fail"},
                   {"scenario", file},
                   {"findings", Json::array({finding})}},
                  Verdict::fail);
}

}  // namespace shardsim::cli
