#include "property_tests/known.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "harness/targets/python/release.h"
#include "scenarios/scenario.h"
#include "support/formats/document.h"
#include "support/formats/file.h"

namespace shardsim::fuzz {
namespace {

namespace fs = std::filesystem;

bool was_last_seen_to_pass(std::span<const scenarios::ReleaseRecord> records,
                           const std::string& by) {
  std::pair<std::vector<int>, bool> last;
  for (const scenarios::ReleaseRecord& record : records) {
    for (const std::string& release : record.releases) {
      const std::vector<int> numbers = harness::python::numbers_of(release);
      if (numbers <= harness::python::numbers_of(by))
        last = std::max(last, {numbers, record.cause.empty()});
    }
  }
  return last.second;
}

// A report that does not say what a finding needs still names its scenario, which lies beside it.
FeatureSet needs_of(const formats::Value& finding, const fs::path& folder) {
  FeatureSet needs;
  if (const formats::Value* stated = finding.find("needs")) {
    for (const formats::Value& need : stated->items()) needs.insert(need.text());
    return needs;
  }
  const fs::path file = folder / fs::path(finding.at("scenario").text()).filename();
  if (fs::exists(file)) return features_of(formats::to_json(formats::read_document(file)));
  return {"the lost " + file.string()};  // No case has that, so it excuses none.
}

struct Regression {
  fs::path file;
  formats::Value document;
  FeatureSet features;
};

// Of several with one cause, the one that was written for it has the fewest features.
std::vector<Regression> regressions_in(const fs::path& folder, const std::string& library) {
  std::vector<Regression> found;
  for (const fs::path& each : {folder, folder / "cases"}) {
    for (const fs::path& file :
         fs::exists(each) ? fs::directory_iterator(each) : fs::directory_iterator()) {
      if (file.extension() != ".yaml") continue;
      formats::Value document = formats::read_document(file);
      if (document.find(library) == nullptr) continue;
      FeatureSet features = features_of(formats::to_json(document));
      found.push_back({file, std::move(document), std::move(features)});
    }
  }
  std::ranges::sort(found, {}, [&](const Regression& it) {
    return std::tuple(it.file.parent_path() == folder / "cases", it.features.size(), it.file);
  });
  return found;
}

}  // namespace

std::vector<KnownFinding> read_known_findings(const fs::path& folder, const std::string& library,
                                              const std::string& release) {
  std::vector<KnownFinding> known;
  for (const auto& [file, document, features] : regressions_in(folder, library)) {
    const auto records = scenarios::parse_records(document.at(library));
    if (was_last_seen_to_pass(records, release)) continue;
    std::vector<std::string> passing;
    for (const scenarios::ReleaseRecord& record : records) {
      if (record.cause.empty()) std::ranges::copy(record.releases, std::back_inserter(passing));
    }
    const bool is_stage_3 = stage_in(features).empty();
    for (const auto& [releases, symptom, needs] : records) {
      if (symptom.empty()) continue;
      known.push_back(
          {{symptom, {needs.begin(), needs.end()}, is_stage_3 ? lower_stages() : FeatureSet()},
           file.lexically_relative(folder),
           releases,
           document.find("about") != nullptr ? document.at("about").text() : "",
           passing});
    }
  }
  return known;
}

std::vector<Cause> read_baseline(const fs::path& report) {
  const formats::Value document =
      formats::parse_json(formats::read_text(report, formats::max_document_bytes), {report, 1});
  if (!document.is_map() || document.find("findings") == nullptr) {
    document.fail("a baseline is the report of a campaign, as `fuzz --out DIR` writes it");
  }
  std::vector<Cause> causes;
  for (const formats::Value& finding : document.at("findings").items()) {
    causes.push_back({symptom_of(finding.at("check").text(), finding.at("message").text()),
                      needs_of(finding, report.parent_path())});
  }
  return causes;
}

}  // namespace shardsim::fuzz
