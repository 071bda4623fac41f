// The safetensors format. Every failure is an InputError that names the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "formats/file.h"
#include "support/shape.h"

namespace shardsim::formats {

// Where a tensor lies. Its bytes are known to be inside the file.
struct StoredTensor {
  std::filesystem::path file;
  std::string name;
  std::string dtype;  // As the format spells it: "F32", "BF16", "I64".
  Shape shape;
  int64_t offset_bytes = 0;
  int64_t size_bytes = 0;
};

// Reads and validates the header alone. The tensors come in the order of their data.
std::vector<StoredTensor> list_safetensors(const std::filesystem::path& path);

// Reads an F64, F32, F16 or BF16 tensor.
std::vector<float> read_floats(const StoredTensor& tensor);

// Writes fp32 tensors one at a time, so the caller never needs them all at once.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    Shape shape;
  };

  SafetensorsWriter(const std::filesystem::path& path, std::vector<Entry> entries);

  // The values of the next entry.
  void append(std::span<const float> values);
  void commit();

 private:
  AtomicFile file_;
  std::vector<Entry> entries_;
  size_t written_ = 0;
};

}  // namespace shardsim::formats
