#pragma once

#include <nlohmann/json_fwd.hpp>

#include "planning/hazards.h"

namespace shardsim::planning {

// All that can be said of a job without running it.
struct Plan {
  Blueprint job;
  Forecast forecast;
  std::vector<Hazard> hazards;
  std::vector<std::string> notes;

  // On each rank. `place` is one of `places`.
  int64_t bytes_in(std::string_view place) const;
  int64_t trainable_numel() const;
};

// `regressions` is the folder of the known bugs' scenarios. Throws InputError.
Plan make_plan(Blueprint job, const std::filesystem::path& regressions);

// The format of docs/planning.md.
nlohmann::ordered_json to_json(const Plan& plan);

}  // namespace shardsim::planning
