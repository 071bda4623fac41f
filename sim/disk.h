#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "engine/platform/storage.h"

namespace shardsim::sim {

// A shared file system in this process's memory. It may outlive a cluster, and serve the next.
class Disk final : public Storage {
 public:
  std::unique_ptr<WritableFile> create(const std::filesystem::path& path) override;
  std::unique_ptr<ReadableFile> open(const std::filesystem::path& path) override;
  std::vector<std::string> list(const std::filesystem::path& folder) override;
  void rename(const std::filesystem::path& from, const std::filesystem::path& to) override;
  void remove(const std::filesystem::path& path) override;
  // Nothing crashes this disk, so everything on it is durable at once.
  void sync_folder(const std::filesystem::path& /*folder*/) override {}

  int64_t bytes_read() const { return bytes_read_; }

 private:
  class File;
  using Content = std::shared_ptr<std::vector<std::byte>>;

  std::map<std::string, Content>::iterator find(const std::filesystem::path& path);

  std::mutex mutex_;
  std::map<std::string, Content> files_;
  std::atomic<int64_t> bytes_read_ = 0;
};

}  // namespace shardsim::sim
