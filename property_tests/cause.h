// What tells one bug from another.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <string_view>

namespace shardsim::fuzz {

// What a scenario has beyond the defaults, such as "hpZ", "a leaf" or "restart".
using FeatureSet = std::set<std::string>;

// Of a scenario or a script case. Empty if the document is neither.
FeatureSet features_of(const nlohmann::ordered_json& scenario);

// Stage 3 is what a case has without any of these.
FeatureSet lower_stages();
FeatureSet stage_in(const FeatureSet& features);
FeatureSet common_to(const FeatureSet& a, const FeatureSet& b);

// The check, the message's first line without names and numbers, and where its error arose.
std::string symptom_of(std::string_view check, const std::string& message);

struct Cause {
  std::string symptom;
  FeatureSet needs;  // What the smallest case that shows it still has.
  FeatureSet lacks;  // A case with any of these runs other code.

  // Whether a case with these features that fails so may be put down to this cause.
  bool explains(const std::string& other_symptom, const FeatureSet& features) const;
  std::string text() const;
};

}  // namespace shardsim::fuzz
