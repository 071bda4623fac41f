// The safetensors format. Every failure is an InputError that names the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "support/dtype.h"
#include "support/formats/file.h"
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

using Metadata = std::map<std::string, std::string>;

struct SafetensorsHeader {
  std::vector<StoredTensor> tensors;  // In the order of their data.
  Metadata metadata;
};

// A tensor that is about to be written.
struct TensorEntry {
  std::string name;
  Shape shape;
  DType dtype = DType::f32;
};

// "F32", "BF16"; bytes are "U8".
std::string_view safetensors_name(DType dtype);

// All that comes before the data, which follows in the order of the entries.
std::string encode_header(std::span<const TensorEntry> entries, Metadata metadata = {});

// The same part of a file of `file_bytes`, which read(offset, into) reads.
std::string read_header(const std::filesystem::path& path, int64_t file_bytes,
                        const std::function<void(int64_t, std::span<char>)>& read);
// Validates it, also against the file's size.
SafetensorsHeader parse_header(std::string_view header, const std::filesystem::path& path,
                               int64_t file_bytes);

// Reads and validates the header of a local file.
std::vector<StoredTensor> list_safetensors(const std::filesystem::path& path);

// Reads an F64, F32, F16 or BF16 tensor.
std::vector<float> read_floats(const StoredTensor& tensor);

// Writes fp32 tensors one at a time, so the caller never needs them all at once.
class SafetensorsWriter {
 public:
  using Entry = TensorEntry;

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
