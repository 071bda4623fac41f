#include "property_tests/known.h"

#include <algorithm>

#include "formats/document.h"
#include "formats/file.h"
#include "scenarios/scenario.h"

namespace shardsim::fuzz {

namespace fs = std::filesystem;

std::map<std::string, KnownFinding> read_known_findings(const fs::path& folder,
                                                        const std::string& release) {
  // Of several scenarios with one cause, the one that was written for it has a script over Gloo.
  std::set<std::pair<bool, fs::path>> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& file = entry.path();
    const fs::path script = folder / "gloo" / file.filename().replace_extension(".py");
    if (file.extension() == ".yaml") files.emplace(!fs::exists(script), file);
  }
  std::map<std::string, KnownFinding> known;
  for (const auto& [lacks_script, file] : files) {
    const scenarios::Scenario scenario = scenarios::parse_scenario(formats::read_document(file));
    const std::vector<scenarios::Sighting>& sightings = scenario.sightings;
    const auto passes_here = [&](const scenarios::Sighting& sighting) {
      return sighting.cause.empty() && std::ranges::count(sighting.releases, release) > 0;
    };
    if (std::ranges::any_of(sightings, passes_here)) continue;
    for (const auto& [releases, cause] : sightings) {
      if (!cause.empty()) known.try_emplace(cause, file.filename(), releases, scenario.about);
    }
  }
  return known;
}

std::set<std::string> read_baseline(const fs::path& report) {
  const formats::Value document =
      formats::parse_json(formats::read_text(report, formats::max_document_bytes), {report, 1});
  if (!document.is_map() || document.find("findings") == nullptr) {
    document.fail("a baseline is the report of a campaign, as `fuzz --out DIR` writes it");
  }
  std::set<std::string> causes;
  for (const formats::Value& finding : document.at("findings").items()) {
    causes.insert(finding.at("cause").text());
  }
  return causes;
}

}  // namespace shardsim::fuzz
