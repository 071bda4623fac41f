#include "cli/scenario_files.h"

#include <set>

#include "formats/document.h"
#include "formats/file.h"
#include "scenarios/footprint.h"
#include "scenarios/runner.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

namespace fs = std::filesystem;

// Other JSON and YAML files lie beside scenarios: configurations, models, reports. A file is taken
// if it mentions a scenario's own keys, so that a broken scenario is reported and not passed over.
bool looks_like_scenario(const fs::directory_entry& entry) {
  const fs::path extension = entry.path().extension();
  if (!entry.is_regular_file() ||
      (extension != ".yaml" && extension != ".yml" && extension != ".json")) {
    return false;
  }
  if (entry.file_size() > formats::max_document_bytes) return false;
  const std::string text = formats::read_text(entry.path(), formats::max_document_bytes);
  const auto mentions = [&](std::string_view key) {
    for (size_t at = text.find(key); at != std::string::npos; at = text.find(key, at + 1)) {
      const size_t next = text.find_first_not_of("\"' \t\n", at + key.size());
      if (next != std::string::npos && text[next] == ':') return true;
    }
    return false;
  };
  return mentions("topology") || (mentions("program") && mentions("format"));
}

std::vector<fs::path> find_scenarios(const std::vector<std::string>& paths) {
  std::vector<fs::path> files;
  for (const std::string& path : paths) {
    std::error_code ignored;
    if (!fs::is_directory(path, ignored)) {
      files.emplace_back(path);
      continue;
    }
    std::set<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(path)) {
      if (looks_like_scenario(entry)) found.insert(entry.path());
    }
    if (found.empty()) {
      throw formats::InputError({path}, "holds no scenario (.yaml, .yml or .json)");
    }
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

}  // namespace

std::vector<Task> prepare_tasks(const CommonArguments& common,
                                const std::vector<std::string>& paths,
                                const scenarios::Overrides& overrides,
                                std::span<const std::string_view> subfolders) {
  const std::vector<fs::path> files = find_scenarios(paths);
  if (common.out) formats::require_writable_folder(*common.out);
  std::vector<Task> tasks;
  std::set<std::string> names;
  for (const fs::path& file : files) {
    Task& task =
        tasks.emplace_back(Task{scenarios::parse_scenario(formats::read_document(file), overrides),
                                common.out.value_or("out")});
    // Several scenarios get a folder each, so that their exports cannot collide.
    std::string name = file.stem();
    for (int copy = 2; !names.insert(name).second; ++copy) {
      name = concat(file.stem().string(), "-", copy);
    }
    if (files.size() > 1) task.out /= name;
    if (common.on_engine()) {
      scenarios::require_fit(task.scenario, common.jobs, scenarios::available_memory_bytes());
    }
    if (subfolders.empty()) scenarios::require_exportable(task.scenario, task.out);
    for (const std::string_view each : subfolders) {
      scenarios::require_exportable(task.scenario, task.out / each);
    }
  }
  return tasks;
}

fs::path write_scenario(const fs::path& folder, const std::string& stem, const std::string& text) {
  fs::path file = folder / (stem + ".yaml");
  for (int copy = 2;
       fs::exists(file) && formats::read_text(file, formats::max_document_bytes) != text; ++copy) {
    file = folder / concat(stem, "-", copy, ".yaml");
  }
  formats::write_text(file, text);
  return file;
}

std::string flags_of(const scenarios::Overrides& overrides) {
  std::string flags;
  if (overrides.dp) flags += concat(" --dp ", *overrides.dp);
  if (overrides.hpz) flags += concat(" --hpz ", *overrides.hpz);
  if (overrides.ranks_per_node) flags += concat(" --ranks-per-node ", *overrides.ranks_per_node);
  if (overrides.seed) flags += concat(" --seed ", *overrides.seed);
  for (const std::string& argument : overrides.trainer) flags += " --auto " + shell_word(argument);
  return flags;
}

std::string flags_of(const bridge::Reach& reach) {
  return concat(reach.ranks.empty() ? "" : " --ranks ", join(reach.ranks, ","),
                reach.errors_only ? " --errors-only" : "");
}

}  // namespace shardsim::cli
