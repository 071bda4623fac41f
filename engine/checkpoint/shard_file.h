// One rank's file in a checkpoint: safetensors of flat tensors, with a checksum for each chunk of
// each, so that a part can be verified without reading the rest.
#pragma once

#include <map>
#include <string>

#include "engine/platform/device.h"
#include "engine/platform/storage.h"
#include "support/elements.h"
#include "support/formats/safetensors.h"

namespace shardsim::engine {

struct FlatTensor {
  std::string name;
  ConstElements values;
};

// Durably. Returns the checksum of the header, which holds the others.
std::string write_shard_file(Storage& storage, const std::filesystem::path& path,
                             std::vector<FlatTensor> tensors, int64_t chunk_bytes, Device* device);

// Throws StorageError or InputError.
class ShardFile {
 public:
  // Verifies the header and the file's size.
  ShardFile(Storage& storage, std::filesystem::path path, std::string_view header_checksum,
            int64_t chunk_bytes);

  // Fills `into` from element `offset` on, of a tensor that must have its type.
  void read(const std::string& name, int64_t offset, Elements into, Device* device = nullptr) const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<ReadableFile> file_;
  int64_t chunk_bytes_;
  std::map<std::string, formats::StoredTensor> tensors_;
  formats::Metadata checksums_;
};

}  // namespace shardsim::engine
