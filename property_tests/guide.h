#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "property_tests/generator.h"
#include "property_tests/trial.h"
#include "support/random.h"

namespace shardsim::fuzz {

struct GuideOptions {
  uint64_t seed = 0;
  std::string framework;  // "deepspeed" or "fsdp2".
  std::optional<scenarios::TrainingConfig> config;
  std::optional<std::filesystem::path> corpus;
  std::vector<Cause> established;
  bool learns = true;  // Otherwise two targets get the same cases, and can be compared.
};

// Chooses the cases of a campaign on a framework. It mutates those that have reached new branches,
// and steers around bugs that have been seen. A case depends only on its index and on what has been
// learned. One thread at a time uses it.
class Guide {
 public:
  // Throws InputError if the corpus has a file that is no case.
  explicit Guide(GuideOptions options);

  nlohmann::ordered_json draw(int64_t index);
  void learn(const nlohmann::ordered_json& document, const Trial& trial);

  int64_t corpus_size() const { return std::ssize(corpus_); }

 private:
  // The cases of one stage that have all that its failures with one symptom have had in common.
  // Other stages may have other causes, and then little in common with these.
  struct Region {
    bool contains(const FeatureSet& features) const;

    FeatureSet stage;
    FeatureSet needs;
    int64_t failures = 0;
    int64_t cases = 0;
    bool is_established = false;
  };

  nlohmann::ordered_json propose(Random& random) const;
  // The chance that such a case ends in a bug that has been confirmed.
  double risk_of(const FeatureSet& features) const;
  void note_failure(const std::string& symptom, const FeatureSet& features);
  void keep(const nlohmann::ordered_json& script);

  GuideOptions options_;
  std::vector<nlohmann::ordered_json> stored_;  // By earlier campaigns. They are the first cases.
  std::vector<nlohmann::ordered_json> corpus_;
  std::set<int> branches_;
  std::vector<FeatureSet> history_;
  std::map<std::pair<std::string, FeatureSet>, Region> regions_;  // By symptom and stage.
};

}  // namespace shardsim::fuzz
