#include "sim/disk.h"

#include <algorithm>
#include <utility>

namespace shardsim::sim {

namespace fs = std::filesystem;

// As on POSIX, an open file outlives its name.
class Disk::File final : public WritableFile, public ReadableFile {
 public:
  File(Disk& disk, fs::path path, Content content)
      : disk_(disk), path_(std::move(path)), content_(std::move(content)) {}

  void append(std::span<const std::byte> bytes) override {
    const std::scoped_lock lock(disk_.mutex_);
    content_->insert(content_->end(), bytes.begin(), bytes.end());
  }

  void sync() override {
    const std::scoped_lock lock(disk_.mutex_);
    content_->shrink_to_fit();
  }

  int64_t size_bytes() const override {
    const std::scoped_lock lock(disk_.mutex_);
    return std::ssize(*content_);
  }

  void read(int64_t offset_bytes, std::span<std::byte> bytes) override {
    const std::scoped_lock lock(disk_.mutex_);
    if (offset_bytes < 0 || std::ssize(bytes) > std::ssize(*content_) - offset_bytes) {
      throw StorageError(path_, "is truncated");
    }
    std::copy_n(content_->begin() + offset_bytes, bytes.size(), bytes.begin());
    disk_.bytes_read_ += std::ssize(bytes);
  }

 private:
  Disk& disk_;
  fs::path path_;
  Content content_;
};

std::unique_ptr<WritableFile> Disk::create(const fs::path& path) {
  const std::scoped_lock lock(mutex_);
  Content& content = files_[path.lexically_normal()] = std::make_shared<std::vector<std::byte>>();
  return std::make_unique<File>(*this, path, content);
}

std::unique_ptr<ReadableFile> Disk::open(const fs::path& path) {
  const std::scoped_lock lock(mutex_);
  return std::make_unique<File>(*this, path, find(path)->second);
}

std::vector<std::string> Disk::list(const fs::path& folder) {
  const std::scoped_lock lock(mutex_);
  std::string prefix = (folder / "x").lexically_normal();
  prefix.pop_back();
  std::vector<std::string> names;
  for (auto file = files_.lower_bound(prefix);
       file != files_.end() && file->first.starts_with(prefix); ++file) {
    if (file->first.find('/', prefix.size()) == std::string::npos) {
      names.push_back(file->first.substr(prefix.size()));
    }
  }
  return names;
}

void Disk::rename(const fs::path& from, const fs::path& to) {
  const std::scoped_lock lock(mutex_);
  Content content = std::move(files_.extract(find(from)).mapped());
  files_[to.lexically_normal()] = std::move(content);
}

void Disk::remove(const fs::path& path) {
  const std::scoped_lock lock(mutex_);
  files_.erase(find(path));
}

std::map<std::string, Disk::Content>::iterator Disk::find(const fs::path& path) {
  const auto file = files_.find(path.lexically_normal());
  if (file == files_.end()) throw StorageError(path, "cannot be read: No such file or directory");
  return file;
}

}  // namespace shardsim::sim
