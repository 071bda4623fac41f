#include "cli/shipped_files.h"

#include <iostream>
#include <set>

#include "harness/targets/python/resources.h"
#include "support/formats/document.h"
#include "support/formats/file.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> files_in(const std::vector<std::string>& folders) {
  std::set<fs::path> files;
  for (const std::string& folder : folders) {
    for (const auto& entry :
         fs::recursive_directory_iterator(fs::canonical(harness::python::resource(folder)))) {
      const fs::path extension = entry.path().extension();
      if (extension == ".yaml" || extension == ".json" || extension == ".py") files.insert(entry);
    }
  }
  return files;
}

}  // namespace

ExitCode examples_command(const std::string& name) {
  std::vector<std::string> folders{"examples", "scenarios/examples"};
  if (name.empty()) {
    for (const fs::path& file : files_in(folders)) std::cout << file.string() << "\n";
    return ExitCode::pass;
  }
  folders.emplace_back("regressions");
  std::vector<std::string> names;
  for (const fs::path& file : files_in(folders)) {
    // A regression's script over Gloo has the name of its scenario.
    const bool goes_by_stem = file.parent_path().filename() != "gloo";
    names.push_back(goes_by_stem ? file.stem() : file.filename());
    if (name != names.back() && name != file.filename()) continue;
    std::cout << file.string() << "\n";
    return ExitCode::pass;
  }
  throw formats::InputError({name},
                            concat("there is no such example; the nearest is ",
                                   nearest(name, formats::Names(names.begin(), names.end()))));
}

ExitCode schema_command() {
  std::cout << formats::read_text(harness::python::resource("scenarios/scenario.schema.json"),
                                  formats::max_document_bytes);
  return ExitCode::pass;
}

}  // namespace shardsim::cli
