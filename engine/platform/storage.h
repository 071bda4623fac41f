#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace shardsim {

// Reads "PATH: CAUSE".
class StorageError : public std::runtime_error {
 public:
  StorageError(const std::filesystem::path& path, const std::string& cause)
      : std::runtime_error(path.string() + ": " + cause) {}
};

// Closed by its destructor. What was not synced may be lost in a crash.
class WritableFile {
 public:
  virtual ~WritableFile() = default;

  virtual void append(std::span<const std::byte> bytes) = 0;
  virtual void sync() = 0;
};

class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  virtual int64_t size_bytes() const = 0;
  // Fills `bytes`, which must not reach past the end.
  virtual void read(int64_t offset_bytes, std::span<std::byte> bytes) = 0;
};

// Files that all ranks see. Thread-safe. Every failure is a StorageError.
class Storage {
 public:
  virtual ~Storage() = default;

  // Creates the folders that are missing, and replaces a file of that name.
  virtual std::unique_ptr<WritableFile> create(const std::filesystem::path& path) = 0;
  virtual std::unique_ptr<ReadableFile> open(const std::filesystem::path& path) = 0;
  // The names of the files in it, sorted. A folder that does not exist has none.
  virtual std::vector<std::string> list(const std::filesystem::path& folder) = 0;
  // Replaces `to` atomically.
  virtual void rename(const std::filesystem::path& from, const std::filesystem::path& to) = 0;
  virtual void remove(const std::filesystem::path& path) = 0;
  // Makes the folder, and the names in it, survive a crash.
  virtual void sync_folder(const std::filesystem::path& folder) = 0;
};

}  // namespace shardsim
