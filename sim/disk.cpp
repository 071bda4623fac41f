#include "sim/disk.h"

#include <algorithm>
#include <utility>

namespace shardsim::sim {

namespace fs = std::filesystem;

namespace {

// The entries of a map by path that lie directly in the folder, as their names in it.
template <typename Map>
std::vector<std::string> names_in(const Map& paths, const fs::path& folder) {
  std::string prefix = (folder / "x").lexically_normal();
  prefix.pop_back();
  std::vector<std::string> names;
  for (auto file = paths.lower_bound(prefix);
       file != paths.end() && file->first.starts_with(prefix); ++file) {
    if (file->first.find('/', prefix.size()) == std::string::npos) {
      names.push_back(file->first.substr(prefix.size()));
    }
  }
  return names;
}

}  // namespace

// As on POSIX, an open file outlives its name.
class Disk::File final : public WritableFile, public ReadableFile {
 public:
  File(Disk& disk, fs::path path, Content content)
      : disk_(disk), path_(std::move(path)), content_(std::move(content)) {}

  void append(std::span<const std::byte> bytes) override {
    const std::scoped_lock lock(disk_.mutex_);
    content_->bytes.insert(content_->bytes.end(), bytes.begin(), bytes.end());
  }

  void sync() override {
    const std::scoped_lock lock(disk_.mutex_);
    content_->bytes.shrink_to_fit();
    content_->synced_bytes = content_->bytes.size();
  }

  int64_t size_bytes() const override {
    const std::scoped_lock lock(disk_.mutex_);
    return std::ssize(content_->bytes);
  }

  void read(int64_t offset_bytes, std::span<std::byte> bytes) override {
    const std::scoped_lock lock(disk_.mutex_);
    if (offset_bytes < 0 || std::ssize(bytes) > std::ssize(content_->bytes) - offset_bytes) {
      throw StorageError(path_, "is truncated");
    }
    std::copy_n(content_->bytes.begin() + offset_bytes, bytes.size(), bytes.begin());
    disk_.bytes_read_ += std::ssize(bytes);
  }

 private:
  Disk& disk_;
  fs::path path_;
  Content content_;
};

std::unique_ptr<WritableFile> Disk::create(const fs::path& path) {
  const std::scoped_lock lock(mutex_);
  const Content content = std::make_shared<Inode>();
  bind(path, content);
  return std::make_unique<File>(*this, path, content);
}

std::unique_ptr<ReadableFile> Disk::open(const fs::path& path) {
  const std::scoped_lock lock(mutex_);
  return std::make_unique<File>(*this, path, find(path)->second);
}

std::vector<std::string> Disk::list(const fs::path& folder) {
  const std::scoped_lock lock(mutex_);
  return names_in(files_, folder);
}

void Disk::rename(const fs::path& from, const fs::path& to) {
  const std::scoped_lock lock(mutex_);
  Content content = find(from)->second;
  bind(from, nullptr);
  bind(to, std::move(content));
}

void Disk::remove(const fs::path& path) {
  const std::scoped_lock lock(mutex_);
  find(path);
  bind(path, nullptr);
}

void Disk::sync_folder(const fs::path& folder) {
  const std::scoped_lock lock(mutex_);
  for (const std::string& name : names_in(durable_, folder)) {
    durable_.erase((folder / name).lexically_normal());
  }
}

void Disk::lose_power(Random random) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [path, content] : std::exchange(durable_, {})) {
    if (random.fork("name").fork(path).below(2) == 0) bind(path, content);
  }
  durable_.clear();
  for (const auto& [path, content] : files_) {
    auto& [bytes, synced_bytes] = *content;
    const size_t size = bytes.size();
    if (synced_bytes == size) continue;
    Random own = random.fork(path);
    bytes.resize(synced_bytes + own.below(static_cast<int64_t>(size - synced_bytes)));
    if (own.below(2) == 0) bytes.resize(size);
    synced_bytes = bytes.size();
  }
}

void Disk::bind(const fs::path& path, Content content) {
  const std::string key = path.lexically_normal();
  durable_.try_emplace(key, std::exchange(files_[key], std::move(content)));
  if (!files_[key]) files_.erase(key);
}

std::map<std::string, Disk::Content>::iterator Disk::find(const fs::path& path) {
  const auto file = files_.find(path.lexically_normal());
  if (file == files_.end()) throw StorageError(path, "cannot be read: No such file or directory");
  return file;
}

}  // namespace shardsim::sim
