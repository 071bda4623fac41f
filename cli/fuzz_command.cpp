#include "cli/commands.h"

#include <iostream>

#include "cli/campaign_report.h"
#include "cli/interrupt.h"
#include "cli/own_job.h"
#include "cli/progress_bar.h"
#include "cli/remote_workers.h"
#include "property_tests/campaign.h"
#include "property_tests/known.h"
#include "property_tests/worker.h"
#include "support/formats/document.h"
#include "support/formats/file.h"
#include "support/process/resources.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

constexpr double default_seconds = 60;
constexpr double ticks = 1000;
// A trial there takes half a second, and a campaign may have dozens of findings.
constexpr fuzz::Duration shrinking_on_a_framework{60};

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
  if (common.target == "fsdp2" && options.config)
    throw formats::InputError({"--config"}, "is DeepSpeed's, and the target is fsdp2");
  if (common.on_engine() && arguments.corpus)
    throw formats::InputError({"--corpus"}, "is for a framework's branches; see --target");
  if (common.on_engine()) return options;
  options.target = common.target;
  options.shrinking_time = shrinking_on_a_framework;
  options.corpus = arguments.corpus;
  if (options.corpus) formats::require_writable_folder(*options.corpus);
  return options;
}

// Installs it, and shows that it can be loaded and takes the configuration, before any worker needs
// it.
CampaignReport::Context context_of_framework(const fuzz::CampaignOptions& options) {
  harness::python::ForkServer server(options.target);
  CampaignReport::Context context{.target =
                                      (server.is_fsdp2() ? "fsdp2 of " : "") + server.describe()};
  context.branches = server.ask({{"do", "take_branches"}}).at("files");
  if (context.branches.empty())
    context.notes.emplace_back("before Python 3.12, branches neither guide it nor are counted");
  if (options.config) require_accepted(server, *options.config);
  const std::string library = server.is_fsdp2() ? "torch" : "deepspeed";
  context.known =
      fuzz::read_known_findings(resource("regressions"), library, server.version_of(library));
  return context;
}

CampaignReport::Context context_of(const CommonArguments& common,
                                   const fuzz::CampaignOptions& options) {
  CampaignReport::Context context = common.on_engine() ? CampaignReport::Context{.target = "engine"}
                                                       : context_of_framework(options);
  if (!options.config) return context;
  std::ranges::copy(options.config->notes, std::back_inserter(context.notes));
  if (common.on_engine()) {
    options.config->written.require_stage_3("shardsim's engine");
    ask_deepspeed(common, *options.config, context.notes);
    context.notes.emplace_back(
        "the cases run on shardsim's own engine, which proves nothing about DeepSpeed; see "
        "--target");
  }
  return context;
}

void hunt(fuzz::Campaign& campaign, const fuzz::CampaignOptions& options, mpi::World* world,
          const fuzz::Campaign::Look& on_bugs) {
  ProgressBar progress("", ticks);
  const auto on_case = [&](const fuzz::Tally& tally, const fuzz::Triage& triage) {
    const double by_cases =
        options.cases ? static_cast<double>(tally.cases) / static_cast<double>(*options.cases) : 0;
    progress.update(ticks * std::max(by_cases, options.time ? tally.elapsed / *options.time : 0),
                    concat(count_of(tally.cases, "case"), ", ",
                           count_of(std::ssize(triage.bugs()), "finding")));
  };
  if (world == nullptr) return campaign.hunt({}, on_case, on_bugs);
  campaign.hunt(RemoteWorkers(*world).runners(), on_case, on_bugs);
}

// `world` is null if this process is alone.
ExitCode hold_campaign(const CommonArguments& common, const FuzzArguments& arguments,
                       const Scratch& scratch, mpi::World* world) {
  formats::require_writable_folder(common.folder());
  fuzz::CampaignOptions options = options_of(common, arguments);
  CampaignReport::Context context = [&] {
    const OnInterrupt on_interrupt(common, [&] { scratch.remove(); });
    return context_of(common, options);
  }();
  for (const std::string& note : context.notes) {
    if (!common.json) std::cout << "note: " << note << "\n";
  }
  for (const fuzz::KnownFinding& known : context.known) {
    if (!arguments.baseline) options.established.push_back(known.cause);
  }
  CampaignReport report(common, options, std::move(context));
  fuzz::Campaign campaign(options);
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
  hunt(campaign, options, world, on_bugs);
  campaign.look([](const fuzz::Tally& tally, const fuzz::Triage& /*triage*/) {
    if (tally.failures > 0 && has_terminal()) std::cerr << "shrinking\n";
  });
  campaign.shrink_bugs(on_bugs);
  finish(/*is_interrupted=*/false);
  return code;
}

ExitCode join_campaign(CommonArguments common, const FuzzArguments& arguments,
                       const Scratch& scratch, mpi::World& world) {
  // The processes of one host share its cores.
  const int share = static_cast<int>(std::thread::hardware_concurrency()) / world.ranks_on_host();
  common.jobs = std::clamp(share, 1, common.jobs);
  if (world.rank() == 0) return hold_campaign(common, arguments, scratch, &world);
  const OnInterrupt on_interrupt(common, [&] { scratch.remove(); });
  // It is installed here, so that no case's time limit has to cover that.
  if (!common.on_engine()) harness::python::ForkServer(common.target).import({"torch"});
  lend_workers(world, common.on_engine() ? "" : common.target, common.jobs);
  return ExitCode::pass;
}

}  // namespace

ExitCode fuzz_command(const CommonArguments& common, const FuzzArguments& arguments) {
  const Scratch scratch;
  if (!mpi::World::is_launched()) return hold_campaign(common, arguments, scratch, nullptr);
  std::optional<mpi::World> world;
  {
    const HeldSignals held;  // So that MPI's threads never take one.
    world.emplace();
  }
  try {
    return join_campaign(common, arguments, scratch, *world);
  } catch (...) {
    world->abandon();
    throw;
  }
}

}  // namespace shardsim::cli
