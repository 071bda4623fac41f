// What a program needs of checkpoints besides Engine::save and Engine::load.
#pragma once

#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>

#include "engine/platform/storage.h"

namespace shardsim {

// The program's own part of a checkpoint, such as its position in the data. UTF-8.
using CheckpointMetadata = std::map<std::string, std::string>;

// A load did not happen, or a save cannot be relied on: its folder holds the earlier checkpoint or
// the new one. The message names the file or the parameter.
class CheckpointError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Needs no engine, so a program can learn from it which model to build.
CheckpointMetadata read_checkpoint_metadata(Storage& storage, const std::filesystem::path& folder);

// The machine's file system, for a Platform.
Storage& local_storage();

}  // namespace shardsim
