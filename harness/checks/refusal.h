#pragma once

#include "harness/checks/state.h"

namespace shardsim::harness {

// The error that a load is due to end in.
struct Refusal {
  // For `tag`, which holds `saved`, or nothing if that is null.
  static Refusal of(const std::string& tag, const Checkpoint* saved) {
    if (saved == nullptr) return {.files = {tag + "/manifest.json"}, .absent = true};
    Refusal refusal;
    for (const sim::FiredFault& fired : saved->damage) refusal.files.push_back(fired.file);
    return refusal;
  }

  bool is_given_by(const std::string& error) const {
    const auto says = [&](const std::string& text) {
      return error.find(text) != std::string::npos;
    };
    // Half a manifest is not an absent one.
    return std::ranges::any_of(files, says) && (!absent || says("No such file"));
  }

  std::vector<std::string> files;  // It names one of these. None if the load should succeed.
  bool absent = false;
};

// At the size at which it was loaded.
inline std::vector<Finding> differences_from(const Checkpoint& saved, const Observation& loaded) {
  Job job = saved.job;
  job.topology.ranks = static_cast<int>(loaded.ranks.size());
  Results results;
  check_same_state(job, saved.state, loaded, "restored", results);
  return results.findings;
}

}  // namespace shardsim::harness
