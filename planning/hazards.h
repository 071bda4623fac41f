#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "planning/estimate.h"

namespace shardsim::planning {

struct Hazard {
  std::string kind;
  std::string message;
  std::vector<std::string> parameters;
  // Of a known bug of DeepSpeed's: the scenario that shows it, and the releases on which that
  // fails.
  std::string regression;
  std::vector<std::string> releases;

  // For a person: the first few roles, and how many tensors have them.
  std::string describe_parameters() const;
};

// `regressions` is the folder of those scenarios, each of which says when it applies.
std::vector<Hazard> find_hazards(const FullSizeJob& job, const Estimate& estimate,
                                 const std::filesystem::path& regressions);

// The names of the parameters that meet a condition, such as "hpz > 1 && frozen". The variables are
// those of regressions/README.md. Throws InputError.
std::vector<std::string> parameters_where(const formats::Value& condition, const FullSizeJob& job,
                                          const Estimate& estimate);

}  // namespace shardsim::planning
