// Saving and loading. All of it is collective, and a failure on one rank is the same
// CheckpointError on all, after which they are still in step.
#pragma once

#include <functional>

#include "engine/checkpoint/manifest.h"
#include "engine/parameter.h"

namespace shardsim::engine {

// All of one rank's engine that a checkpoint holds.
struct LiveState {
  Parameters parameters;
  std::span<const ModelBuffer> buffers;
  Progress& progress;
};

void save_checkpoint(const Context& context, Storage& storage, const std::filesystem::path& folder,
                     const LiveState& live, const CheckpointMetadata& metadata);

// Changes nothing until every rank has read and verified its part.
CheckpointMetadata load_checkpoint(const Context& context, Storage& storage,
                                   const std::filesystem::path& folder, const LiveState& live);

// Runs work that does not communicate. If it throws anywhere, all ranks get the lowest rank's
// error.
void succeed_together(const Context& context, const std::function<void()>& work);

// The arrays that a rank's file holds of a parameter, by the names that they have there.
std::vector<std::pair<std::string, const Array*>> stored_arrays(const std::string& name,
                                                                const Shards& shards);
std::string stored_name(const ModelBuffer& buffer);

}  // namespace shardsim::engine
