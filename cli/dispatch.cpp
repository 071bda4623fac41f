#include <sched.h>

#include <iostream>

#include "cli/arguments.h"
#include "cli/own_files.h"
#include "support/formats/regex.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

// CLI11 would read 064 as octal.
void read_integers_as_decimal(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (option->get_type_name().find("INT") == std::string::npos) continue;
    option->transform([](const std::string& text) {
      static const formats::Regex zeros(R"(^(\s*[-+]?)0+(?=[0-9]))");
      return zeros.replace(text, "$1");
    });
  }
}

// From the words themselves, since a parse that fails may not have got as far. Empty if absent.
std::string value_of(std::string_view flag, std::span<char*> words) {
  std::string value;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == flag && i + 1 < words.size()) value = words[i + 1];
    if (word.starts_with(concat(flag, "="))) value = word.substr(flag.size() + 1);
  }
  return value;
}

ExitCode with_results(const CommonArguments& common, const std::function<ExitCode()>& command) {
  require_room_for_reports(common);
  try {
    const ExitCode code = command();
    settle_claims(common.folder());
    return code;
  } catch (...) {
    settle_claims(common.folder());
    throw;
  }
}

// Where the script stands among the arguments. All from there on is its own, whatever it looks
// like.
int script_position(const CLI::App& launch, std::span<char*> arguments) {
  size_t i = 2;
  for (; i < arguments.size() && arguments[i][0] == '-' && arguments[i] != std::string_view("--");
       ++i) {
    const CLI::Option* option = launch.get_option_no_throw(arguments[i]);
    if (option != nullptr && option->get_items_expected_max() > 0) ++i;
  }
  return static_cast<int>(std::min(i, arguments.size()));
}

}  // namespace

ExitCode fail(ExitCode code, std::string_view message) {
  std::cerr << "shardsim: " << message << "\n";
  return code;
}

ExitCode dispatch(int argc, char** argv) {
  CLI::App app("Runs ZeRO-3 training on simulated ranks, and checks it against unsharded training.",
               "shardsim");
  const std::string exit_codes = "Exit codes: 0 pass, 1 a finding, 2 bad input, 3 inconclusive.";
  app.footer(exit_codes);
  app.set_version_flag("--version", "shardsim " SHARDSIM_VERSION);
  CommonArguments common{.program = argv[0], .jobs = usable_cores()};
  if (const std::string_view name = argc > 1 ? argv[1] : "";
      name == "validate" || name == "plan" || name == "bisect") {
    char** dashes = std::find(argv, argv + argc, std::string_view("--"));
    common.given.assign(argv + 1, dashes);
    common.passed_on.assign(std::min(dashes + 1, argv + argc), argv + argc);
    argc = static_cast<int>(dashes - argv);
  }
  std::optional<std::function<ExitCode()>> chosen;
  const auto add = [&]<typename Arguments>(
                       const char* name, const char* summary,
                       void (*describe)(CLI::App&, Arguments&),
                       ExitCode (*command)(const CommonArguments&, const Arguments&)) {
    const auto arguments = std::make_shared<Arguments>();
    CLI::App& subcommand = *app.add_subcommand(name, summary);
    describe(subcommand, *arguments);
    describe_common(subcommand, common);
    read_integers_as_decimal(subcommand);
    subcommand.callback([&, arguments, command, name] {
      common.command = name;
      chosen = [&, arguments, command] {
        return with_results(common, [&] { return command(common, *arguments); });
      };
    });
  };
  add("run", "Run scenarios, or a miniature of your own job, under every check", describe_run,
      run_command);
  add("plan", "Give the layout, memory, traffic and hazards of a full-size job", describe_plan,
      plan_command);
  add("fuzz", "Generate, run and shrink scenarios", describe_fuzz, fuzz_command);
  add("shrink", "Reduce a failing scenario to a smallest one that fails the same way",
      describe_failing_file, shrink_command);
  add("reproduce", "Write a script and an issue that show a failure without shardsim",
      describe_failing_file, reproduce_command);
  add("bisect", "Find the release or commit of DeepSpeed at which a failure begins or ends",
      describe_bisect, bisect_command);
  add("sweep", "Inject a fault at every point where it can fire, one run each", describe_sweep,
      sweep_command);
  add("validate", "Run scenarios or your job on real processes, and compare with the simulator",
      describe_validate, validate_command);
  add("launch", "Run your own job, by its command or its script, on simulated ranks",
      describe_launch, launch_command);
  std::string example;
  app.add_subcommand("examples", "List the examples, or print the path of one")
      ->callback([&] { chosen = [&] { return examples_command(example); }; })
      ->add_option("NAME", example, "Of an example or a regression, such as hpz_2048");
  app.add_subcommand("schema", "Print the JSON Schema of scenarios, for an editor")->callback([&] {
    chosen = schema_command;
  });
  app.require_subcommand(0, 1);
  // Only now, or the commands would inherit it.
  app.footer(
      "To start:\n  shardsim launch -- deepspeed --num_gpus 8 train.py\n  shardsim run --config "
      "ds_config.json --model my-model --dp 2048\nEach command "
      "has its own --help.\n" +
      exit_codes);
  if (argc > 1 && argv[1] == std::string_view("launch")) {
    const int script = script_position(*app.get_subcommand("launch"), std::span(argv, argc));
    const bool has_dashes = script < argc && argv[script] == std::string_view("--");
    common.passed_on.assign(argv + script + (has_dashes ? 1 : 0), argv + argc);
    common.given.assign(argv + 1, argv + script);
    argc = script;
  }
  std::string complaint;
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return ExitCode::pass;
  } catch (const CLI::ParseError& error) {
    complaint = error.what();
  }
  const std::span words(argv, argc);
  remove_old_reports({.out = value_of("--out", words)}, value_of("--baseline", words));
  if (!complaint.empty()) return fail(ExitCode::bad_input, complaint + "; see --help");
  if (!chosen) {
    return fail(ExitCode::bad_input, "expected a command, such as 'run'; see --help");
  }
  return (*chosen)();
}

}  // namespace shardsim::cli
