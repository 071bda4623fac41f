// A scenario that stands for a full-size job, on as many ranks.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "planning/full_size_job.h"

namespace shardsim::planning {

struct Miniature {
  nlohmann::ordered_json scenario;  // It names no other file, but for a model that is kept whole.
  std::vector<std::string> notes;   // All that was changed.
};

// It trains, saves, resumes and exports. `model_path` is the one that the job was read from.
Miniature make_miniature(const FullSizeJob& job, const std::filesystem::path& model_path);

}  // namespace shardsim::planning
