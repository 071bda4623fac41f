#include "cli/arguments.h"

#include "harness/targets/python/fork_server.h"
#include "sim/cluster.h"
#include "support/named.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

constexpr int max_jobs = 1024;

CLI::Validator at_least(int64_t least) {
  return CLI::Range(least, formats::Value::max_integer).description("");
}

void describe_target(CLI::App& command, std::string& target) {
  const std::string& name = command.get_name();
  const bool takes_engine = name != "launch" && name != "reproduce";
  const bool takes_deepspeed = name != "sweep";
  const bool takes_fsdp2 = takes_deepspeed && name != "plan";
  const std::string choices =
      !takes_deepspeed
          ? "engine"
          : concat(takes_engine ? "engine, " : "", takes_fsdp2 ? "fsdp2, " : "",
                   "deepspeed (the installed one), deepspeed==VERSION or deepspeed@CHECKOUT");
  command.add_option("--target", target, choices)->check([=](const std::string& given) {
    const bool fits = (given == "engine" && takes_engine) || (given == "fsdp2" && takes_fsdp2) ||
                      (takes_deepspeed && harness::python::names_deepspeed(given));
    return fits ? "" : concat("expected ", choices, ", found ", given);
  });
}

CLI::Option* describe_auto(CLI::App& command, std::vector<std::string>& trainer) {
  return command
      .add_option(
          "--auto", trainer,
          "An argument of Trainer's that fills \"auto\", such as bf16=true or learning_rate=2e-5")
      ->allow_extra_args(false)
      ->type_name("KEY=VALUE");
}

// Returns --config, which the others go with.
CLI::Option* describe_job_files(CLI::App& command, planning::JobFiles& files) {
  CLI::Option* config =
      command.add_option("--config", files.config, "DeepSpeed's JSON, or accelerate's YAML")
          ->type_name("FILE");
  CLI::Option* model = command
                           .add_option("--model", files.model,
                                       "A Hugging Face folder, its config.json, or safetensors")
                           ->type_name("PATH");
  CLI::Option* lora =
      command.add_option("--lora", files.lora, "PEFT's adapter_config.json, or its folder")
          ->type_name("PATH");
  CLI::Option* recompute =
      command.add_flag("--recompute", files.recompute, "With gradient checkpointing");
  for (CLI::Option* option : {model, lora, recompute}) option->needs(config);
  for (CLI::Option* option : {config, model, lora}) {
    option->check([](const std::string& path) { return path.empty() ? "expected a path" : ""; });
  }
  return config->needs(model);
}

void describe_overrides(CLI::App& command, scenarios::Overrides& overrides) {
  const CLI::Range ranks(1, sim::max_ranks);
  command.add_option("--dp", overrides.dp, "Number of ranks, in place of the file's")->check(ranks);
  command.add_option("--hpz", overrides.hpz, "Ranks in an hpZ group; 1 is off")->check(ranks);
  command
      .add_option("--ranks-per-node", overrides.ranks_per_node,
                  "Size of a node, in place of the file's")
      ->check(ranks);
  command.add_option("--seed", overrides.seed, "Seed, in place of the file's")->check(at_least(0));
  describe_auto(command, overrides.trainer);
}

void describe_selection(CLI::App& command, harness::python::RankSelection& selection) {
  using Kind = harness::python::RankSelection::Kind;
  const auto read = [&selection](const std::vector<std::string>& words) {
    if (words.size() == 1 && (words[0] == "all" || words[0] == "edges")) {
      selection.kind = words[0] == "all" ? Kind::all : Kind::edges;
      return;
    }
    selection.kind = Kind::listed;
    for (const std::string& word : words) {
      int& rank = selection.listed.emplace_back();
      if (CLI::detail::lexical_cast(word, rank) && rank >= 0 && rank < sim::max_ranks) continue;
      throw CLI::ValidationError("--ranks", concat("expected all, edges, or ranks from 0 to ",
                                                   sim::max_ranks - 1, ", found '", word, "'"));
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--ranks", read, "Which really run: all, edges, or rank 0 and a list such as 15,2047")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_flag("--errors-only", selection.errors_only,
                   "Check no values, and pass without them");
}

std::vector<std::string> fault_names() {
  const auto names = names_of(sim::fault_kinds());
  return {names.begin(), names.end()};
}

void as_time(CLI::Option* option, double least_seconds) {
  const std::map<std::string, double> units{{"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
  option->transform(CLI::AsNumberWithUnit(units).description(""))
      ->check(CLI::Range(least_seconds, 1e9).description(""))
      ->type_name("TIME");
}

}  // namespace

void describe_common(CLI::App& command, CommonArguments& common) {
  const bool runs = command.get_name() != "plan";
  command.add_option("--jobs", common.jobs, "Cores to use (default: all)")
      ->check(CLI::Range(1, max_jobs))
      ->group(runs ? "Options" : "");
  command
      .add_option("--out", common.out,
                  runs ? "Folder for the reports (JSON, JUnit, HTML, trace), and for other files "
                         "in place of out/"
                       : "Folder for report.json")
      ->check([](const std::string& path) { return path.empty() ? "expected a folder" : ""; })
      ->type_name("DIR");
  if (command.get_name() != "bisect") describe_target(command, common.target);
  command.add_flag("--json", common.json, "Print only the report, as JSON");
}

void describe_run(CLI::App& run, RunArguments& arguments) {
  CLI::Option* scenarios =
      run.add_option("FILE", arguments.paths, "Scenario files, or folders of them");
  CLI::Option* config = describe_job_files(run, arguments.files);
  describe_overrides(run, arguments.overrides);
  config->needs("--dp")->excludes(scenarios);
  run.footer(
      "Examples:\n  shardsim run --config ds_config.json --model my-model --dp 2048\n  shardsim "
      "run $(shardsim examples hpz_small_parameter) --target deepspeed==0.19.4");
  describe_selection(run, arguments.selection);
  run.add_option("--device", arguments.device, "With cuda, the ranks share one GPU")
      ->check(CLI::IsMember({"cpu", "cuda"}));
}

void describe_plan(CLI::App& plan, PlanArguments& arguments) {
  const CLI::Range ranks(1, planning::max_planned_ranks);
  scenarios::Overrides& flags = arguments.overrides;
  describe_job_files(plan, arguments.files)
      ->needs(plan.add_option("--dp", flags.dp, "Number of ranks")->check(ranks));
  plan.add_option("--hpz", flags.hpz, "Ranks in an hpZ group, in place of the file's; 1 is off")
      ->check(ranks);
  plan.add_option("--ranks-per-node", flags.ranks_per_node, "Size of a node (default: 8)")
      ->check(ranks);
  describe_auto(plan, flags.trainer);
  plan.add_option("--gpu-memory", arguments.gpu_bytes, "Say whether it fits, such as 80GB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(at_least(1 << 20))
      ->type_name("SIZE");
  plan.add_flag("--allow-writes", arguments.allows_writes, "As for launch");
  plan.add_flag("--allow-network", arguments.allows_network, "As for launch");
  plan.footer(
      "Examples:\n  shardsim plan --config ds_config.json --model config.json --dp 2048 --hpz 16\n "
      " shardsim plan --gpu-memory 80GB -- deepspeed --num_nodes 4 --num_gpus 8 train.py");
}

void describe_sweep(CLI::App& sweep, SweepArguments& arguments) {
  sweep.add_option("FILE", arguments.path, "A scenario")->required();
  sweep.add_option("--fault", arguments.fault, "The kind of fault")
      ->required()
      ->check(CLI::IsMember(fault_names()));
  sweep.add_option("--ranks", arguments.ranks, "Inject it only on these, such as 0,37")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(0, sim::max_ranks - 1));
  describe_overrides(sweep, arguments.overrides);
}

void describe_fuzz(CLI::App& fuzz, FuzzArguments& arguments) {
  as_time(fuzz.add_option("--time", arguments.seconds,
                          "How long to run, such as 90s, 10m or 2h (default: 60s)"),
          1e-3);
  fuzz.add_option("--cases", arguments.cases, "How many cases to run")->check(at_least(1));
  fuzz.add_option("--seed", arguments.seed, "Picks the cases (default: 0)")->check(at_least(0));
  fuzz.add_option("--baseline", arguments.baseline,
                  "An earlier campaign's report.json; only other findings fail")
      ->type_name("FILE");
  fuzz.add_flag("--fail-fast", arguments.until_first_failure, "Stop at the first failure");
  CLI::Option* config =
      fuzz.add_option("--config", arguments.config, "Give every case this configuration")
          ->type_name("FILE");
  describe_auto(fuzz, arguments.trainer)->needs(config);
  fuzz.add_option("--corpus", arguments.corpus,
                  "On a framework: start from the cases here, and add those that reach new code")
      ->excludes(config)
      ->type_name("DIR");
}

void describe_failing_file(CLI::App& command, FailingFile& arguments) {
  command.add_option("FILE", arguments.path, "A scenario that fails, or a campaign's script case")
      ->required();
}

void describe_bisect(CLI::App& bisect, BisectArguments& arguments) {
  bisect.add_option("--good", arguments.good, "A release or commit on which the job passes")
      ->required();
  bisect.add_option("--bad", arguments.bad, "One on which it fails; it may be the older")
      ->required();
  bisect.add_option("--checkout", arguments.checkout, "Search the commits of this DeepSpeed")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("DIR");
  bisect.footer(
      "After -- comes `run` or `launch`, with its arguments but for --target:\n  shardsim bisect "
      "--good 0.19.5 --bad 0.18.0 -- run bug.yaml");
}

void describe_validate(CLI::App& validate, ValidateArguments& arguments) {
  validate.add_option("FILE", arguments.paths, "Scenario files, folders of them, or a script");
  validate.add_option("--cases", arguments.cases, "Generate so many scenarios instead, by --seed")
      ->check(at_least(1));
  validate
      .add_option(
          "--backend", arguments.backend,
          "What carries the collectives (default: mpi for the engine, gloo for a framework)")
      ->check(CLI::IsMember({"mpi", "nccl", "gloo"}));
  validate.add_option("--steps", arguments.steps, "Of a script, as for launch")->check(at_least(0));
  validate.add_flag("--allow-writes", arguments.allows_writes, "As for launch");
  validate.add_flag("--allow-network", arguments.allows_network, "As for launch");
  validate.add_option("--device", arguments.device, "With mpi and cuda, ranks may share a GPU")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  describe_overrides(validate, arguments.overrides);
  validate
      .add_option("--processes", arguments.processes,
                  "The most that a restart or a case may take (default: 16, or the GPUs)")
      ->check(CLI::Range(1, sim::max_ranks));
  as_time(validate.add_option(
              "--timeout", arguments.timeout_seconds,
              "How long a real rank may be late (default: 60s; a script's has 10m at least)"),
          1.0);
  validate.add_option("--hostfile", arguments.hostfile, "For mpirun")->type_name("FILE");
  validate.add_flag("--relay", arguments.relays)->group("");
  validate.footer(
      "Arguments after -- go to mpirun, or to a script. Without a FILE they are the job's "
      "command:\n  shardsim validate -- torchrun --nproc-per-node 4 train.py");
}

void describe_launch(CLI::App& command, LaunchArguments& arguments) {
  harness::python::Launch& launch = arguments.launch;
  const CLI::Range ranks(1, sim::max_ranks);
  command.add_option("--dp", arguments.topology.dp, "Number of ranks, in place of the command's")
      ->check(ranks);
  command
      .add_option("--ranks-per-node", arguments.topology.ranks_per_node,
                  "Size of a node (default: the command's, or 8)")
      ->check(ranks);
  command
      .add_option("--steps", launch.steps,
                  "End training after so many; 0 for all (default: 4 of a miniature, or 32)")
      ->check(at_least(0));
  command.add_flag("--full-size", launch.is_full_size, "Never make a miniature of the model");
  command.add_option("--seed", launch.seed, "For the generators and the poison (default: 0)")
      ->check(at_least(0));
  command
      .add_option("--fault", arguments.faults, "As in a scenario: 'kind: crash, rank: 3, step: 1'")
      ->allow_extra_args(false)
      ->type_name("FAULT");
  command
      .add_option(
          "--resume-at", launch.resume_at,
          "Kill the job after its first save from this step on, start it again, and compare")
      ->check(at_least(0))
      ->type_name("STEP");
  command.add_option("--resume-dp", launch.resume_dp, "Number of ranks after that restart")
      ->check(ranks)
      ->needs("--resume-at");
  command
      .add_option_function<std::string>(
          "--resume-args",
          [&launch](const std::string& text) {
            launch.resume_arguments = CLI::detail::split_up(text);
          },
          "More arguments for the script after it, such as '--resume_from_checkpoint ckpt'")
      ->type_name("ARGS");
  describe_selection(command, launch.selection);
  command.add_flag("--allow-writes", launch.allows_writes, "Let the script change the real files");
  command.add_flag("--allow-network", launch.allows_network,
                   "Let it use the network; hubs and trackers still get nothing");
  as_time(command.add_option("--timeout", launch.timeout_seconds,
                             "How long a rank may compute between collectives (default: 10m)"),
          1.0);
  command.footer(
      "Then comes the job's own command, or its script:\n  shardsim launch -- accelerate launch "
      "--config_file zero3.yaml train.py\n  shardsim launch --dp 64 train.py --lr 0.1");
}

}  // namespace shardsim::cli
