// The file that commits a checkpoint. docs/engine.md defines the format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint.h"
#include "engine/model_buffer.h"
#include "engine/platform/observer.h"
#include "support/shape.h"

namespace shardsim::engine {

inline constexpr const char* manifest_file = "manifest.json";

struct Manifest {
  static constexpr int format = 1;

  struct Parameter {
    std::string name;
    Shape shape;
    DType dtype = DType::f32;
    bool trainable = false;
    int64_t updates = 0;
  };

  using Buffer = ModelBuffer::Description;

  int64_t generation = 0;  // Tells this save's files from those of others to the same folder.
  int ranks = 1;
  int moments = 0;
  bool dynamic_loss_scale = false;
  Progress progress;
  std::vector<Parameter> parameters;
  std::vector<Buffer> buffers;
  CheckpointMetadata metadata;
  std::string header_checksums;  // Of each rank's file.
};

std::string shard_file_name(int64_t generation, int rank);
// Nothing if that is not the name of a rank's file.
std::optional<int64_t> generation_of(const std::string& file_name);

// Replaces the folder's manifest atomically, and durably.
void write_manifest(Storage& storage, const std::filesystem::path& folder,
                    const Manifest& manifest);
// Throws StorageError or InputError.
Manifest read_manifest(Storage& storage, const std::filesystem::path& folder);

}  // namespace shardsim::engine
