#include "cli/job_command.h"

#include "cli/own_files.h"
#include "sim/cluster.h"
#include "support/formats/file.h"
#include "support/text.h"

namespace shardsim::cli {

using formats::InputError;
using harness::python::ForkServer;

std::unique_ptr<ForkServer> start_script_server(const CommonArguments& common) {
  return std::make_unique<ForkServer>(common.target.empty() ? "python" : common.target,
                                      common.passed_on);
}

std::unique_ptr<ForkServer> read_job_command(const CommonArguments& common, StatedTopology stated,
                                             harness::python::Launch& launch) {
  const std::vector<std::string>& words = common.passed_on;
  if (words.empty())
    throw InputError({common.command}, "expected a script or a command; see --help");
  std::unique_ptr<ForkServer> server;
  launch.script = words[0];
  launch.arguments.assign(words.begin() + 1, words.end());
  if (!launch.script.ends_with(".py")) {
    server = start_script_server(common);
    const Json read = server->read_command(words, launch.allows_network);
    launch.script = read.at("script");
    launch.arguments = read.at("arguments");
    launch.is_module = read.at("is_module");
    launch.local_rank_flag = read.at("local_rank_flag");
    const auto fill = [&](std::optional<int>& size, const Json& asked) {
      if (size || asked.is_null()) return;
      if (asked < 1 || asked > sim::max_ranks)
        throw InputError({words[0]},
                         concat("expected 1 to ", sim::max_ranks, " ranks, found ", asked.dump()));
      size = asked.get<int>();
    };
    fill(stated.dp, read.at("ranks"));
    fill(stated.ranks_per_node, read.at("ranks_per_node"));
  }
  if (!launch.is_module) formats::open_for_reading(launch.script);
  if (!stated.dp)
    throw InputError({"--dp"}, "is required, since the command gives no number of ranks");
  launch.topology = {*stated.dp, stated.ranks_per_node.value_or(Topology().ranks_per_node)};
  return server;
}

void replace_logs(const CommonArguments& common, const harness::python::Launch& launch) {
  const std::vector<std::filesystem::path> files = log_files(launch);
  require_replaceable(common.folder(), files);
  remove_own_files(common.folder(), [&](const std::filesystem::path& file) {
    return file.parent_path() == launch.logs;
  });
  claim_files(common.folder(), files);
}

std::string command_line_of(const CommonArguments& common) {
  std::string line = shell_word(common.program);
  for (const std::string& word : common.given) line += " " + shell_word(word);
  const std::vector<std::string>& rest = common.passed_on;
  const bool is_script = !rest.empty() && !rest[0].starts_with('-') && rest[0].ends_with(".py");
  if (!rest.empty() && (!is_script || common.command != "launch")) line += " --";
  for (const std::string& word : rest) line += " " + shell_word(word);
  return line;
}

}  // namespace shardsim::cli
