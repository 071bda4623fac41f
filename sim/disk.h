#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "engine/platform/storage.h"
#include "support/random.h"

namespace shardsim::sim {

// A shared file system in this process's memory. It may outlive a cluster, and serve the next.
class Disk final : public Storage {
 public:
  std::unique_ptr<WritableFile> create(const std::filesystem::path& path) override;
  std::unique_ptr<ReadableFile> open(const std::filesystem::path& path) override;
  std::vector<std::string> list(const std::filesystem::path& folder) override;
  void rename(const std::filesystem::path& from, const std::filesystem::path& to) override;
  void remove(const std::filesystem::path& path) override;
  void sync_folder(const std::filesystem::path& folder) override;

  // Each change of a name that was not synced is kept or undone, and a file's unsynced end is cut
  // off somewhere or turns to zeros.
  void lose_power(Random random);

  int64_t bytes_read() const { return bytes_read_; }

 private:
  class File;
  struct Inode {
    std::vector<std::byte> bytes;
    size_t synced_bytes = 0;
  };
  using Content = std::shared_ptr<Inode>;

  std::map<std::string, Content>::iterator find(const std::filesystem::path& path);

  // Null removes the name.
  void bind(const std::filesystem::path& path, Content content);

  std::mutex mutex_;
  std::map<std::string, Content> files_;
  std::map<std::string, Content> durable_;  // Of the names that have changed since their sync.
  std::atomic<int64_t> bytes_read_ = 0;
};

}  // namespace shardsim::sim
