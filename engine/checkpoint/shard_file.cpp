#include "engine/checkpoint/shard_file.h"

#include <algorithm>
#include <utility>

#include "engine/checkpoint/checksum.h"
#include "support/text.h"

namespace shardsim::engine {

std::string write_shard_file(Storage& storage, const std::filesystem::path& path,
                             std::vector<FlatTensor> tensors, int64_t chunk_bytes, Device* device) {
  // The widest first, so that every tensor is aligned for programs that map the file.
  std::ranges::stable_sort(tensors, std::greater(), [](const FlatTensor& tensor) {
    return element_bytes(tensor.values.dtype);
  });
  std::vector<formats::TensorEntry> entries;
  formats::Metadata checksums;
  for (const auto& [name, values] : tensors) {
    entries.push_back({name, {values.numel}, values.dtype});
    const int64_t chunk_numel = chunk_bytes / element_bytes(values.dtype);
    const OnHost readable(device, values);
    for (int64_t at = 0; at < values.numel; at += chunk_numel) {
      checksums[name] += checksum_of(readable.elements().slice(at, chunk_numel).bytes());
    }
  }
  const std::string header = formats::encode_header(entries, std::move(checksums));
  const std::unique_ptr<WritableFile> file = storage.create(path);
  file->append(std::as_bytes(std::span(header)));
  for (const FlatTensor& tensor : tensors) {
    file->append(OnHost(device, tensor.values).elements().bytes());
  }
  file->sync();
  storage.sync_folder(path.parent_path());
  return checksum_of(header);
}

ShardFile::ShardFile(Storage& storage, std::filesystem::path path, std::string_view header_checksum,
                     int64_t chunk_bytes)
    : path_(std::move(path)), file_(storage.open(path_)), chunk_bytes_(chunk_bytes) {
  const int64_t size_bytes = file_->size_bytes();
  const std::string header =
      formats::read_header(path_, size_bytes, [&](int64_t offset, std::span<char> into) {
        file_->read(offset, std::as_writable_bytes(into));
      });
  if (checksum_of(header) != header_checksum) {
    throw StorageError(
        path_,
        "does not match its checksum in the manifest, so it was altered or is from another save");
  }
  formats::SafetensorsHeader parsed = formats::parse_header(header, path_, size_bytes);
  for (const formats::StoredTensor& tensor : parsed.tensors) tensors_.emplace(tensor.name, tensor);
  checksums_ = std::move(parsed.metadata);
}

void ShardFile::read(const std::string& name, int64_t offset, Elements into, Device* device) const {
  std::span<std::byte> rest = into.bytes();
  int64_t at = offset * element_bytes(into.dtype);
  const auto found = tensors_.find(name);
  if (found == tensors_.end() || !checksums_.contains(name) ||
      found->second.dtype != formats::safetensors_name(into.dtype) ||
      found->second.size_bytes < at + std::ssize(rest)) {
    throw StorageError(path_, concat("does not hold the '", name, "' that the manifest calls for"));
  }
  const formats::StoredTensor& tensor = found->second;
  std::vector<std::byte> chunk;
  for (int64_t index = at / chunk_bytes_; !rest.empty(); ++index) {
    const int64_t begin = index * chunk_bytes_;
    chunk.resize(std::min(chunk_bytes_, tensor.size_bytes - begin));
    file_->read(tensor.offset_bytes + begin, chunk);
    if (checksum_of(chunk) != nth_checksum(checksums_.at(name), index)) {
      throw StorageError(path_,
                         concat("'", name, "' does not match its checksum, so it was altered"));
    }
    const int64_t taken = std::min(std::ssize(rest), begin + std::ssize(chunk) - at);
    transfer(device, std::span(chunk).subspan(at - begin, taken), rest.data());
    rest = rest.subspan(taken);
    at += taken;
  }
}

}  // namespace shardsim::engine
