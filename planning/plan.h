#pragma once

#include <nlohmann/json_fwd.hpp>

#include "planning/hazards.h"
#include "planning/placement.h"

namespace shardsim::planning {

// All that can be said of a job without running it.
struct Plan {
  FullSizeJob job;
  Estimate estimate;
  Placement memory;
  std::vector<Hazard> hazards;
  std::vector<std::string> notes;

  int64_t trainable_numel() const;
};

// `regressions` is the folder of the known bugs' scenarios. Throws InputError.
Plan make_plan(FullSizeJob job, const std::filesystem::path& regressions);

// The format of docs/planning.md.
nlohmann::ordered_json to_json(const Plan& plan);

}  // namespace shardsim::planning
