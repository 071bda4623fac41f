#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "engine/checkpoint.h"

namespace shardsim {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const fs::path& path, const char* what, int error = errno) {
  throw StorageError(
      path, std::string("cannot be ") + what + ": " + std::generic_category().message(error));
}

class LocalFile final : public WritableFile, public ReadableFile {
 public:
  LocalFile(fs::path path, int flags)
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) fail(path_, (flags & O_CREAT) != 0 ? "written" : "read");
  }
  LocalFile(const LocalFile&) = delete;
  LocalFile& operator=(const LocalFile&) = delete;
  ~LocalFile() override { close(descriptor_); }

  void append(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) fail(path_, "written");
      if (written > 0) bytes = bytes.subspan(written);
    }
  }

  void sync() override {
    if (fsync(descriptor_) != 0) fail(path_, "synced");
  }

  int64_t size_bytes() const override {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0) fail(path_, "read");
    return status.st_size;
  }

  void read(int64_t offset_bytes, std::span<std::byte> bytes) override {
    while (!bytes.empty()) {
      const ssize_t got = pread(descriptor_, bytes.data(), bytes.size(), offset_bytes);
      if (got == 0) throw StorageError(path_, "is truncated");
      if (got < 0 && errno != EINTR) fail(path_, "read");
      if (got < 0) continue;
      bytes = bytes.subspan(got);
      offset_bytes += got;
    }
  }

 private:
  fs::path path_;
  int descriptor_;
};

class LocalStorage final : public Storage {
 public:
  std::unique_ptr<WritableFile> create(const fs::path& path) override {
    create_folder(fs::absolute(path).parent_path());
    return std::make_unique<LocalFile>(path, O_WRONLY | O_CREAT | O_TRUNC);
  }

  std::unique_ptr<ReadableFile> open(const fs::path& path) override {
    return std::make_unique<LocalFile>(path, O_RDONLY);
  }

  std::vector<std::string> list(const fs::path& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (fs::directory_iterator entry(folder / ".", error);
         !error && entry != fs::directory_iterator(); entry.increment(error)) {
      std::error_code ignored;
      if (!entry->is_directory(ignored)) names.push_back(entry->path().filename());
    }
    if (error && error != std::errc::no_such_file_or_directory) {
      fail(folder, "listed", error.value());
    }
    std::ranges::sort(names);
    return names;
  }

  void rename(const fs::path& from, const fs::path& to) override {
    if (::rename(from.c_str(), to.c_str()) != 0) fail(to, "written");
  }

  void remove(const fs::path& path) override {
    if (unlink(path.c_str()) != 0) fail(path, "removed");
  }

  void sync_folder(const fs::path& folder) override {
    LocalFile(folder / ".", O_RDONLY | O_DIRECTORY).sync();
  }

 private:
  // Other ranks may be creating it at the same time.
  void create_folder(const fs::path& folder) {
    std::error_code ignored;
    if (fs::exists(folder, ignored)) return;
    create_folder(folder.parent_path());
    if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) fail(folder, "created");
    sync_folder(folder.parent_path());
  }
};

}  // namespace

Storage& local_storage() {
  static LocalStorage storage;
  return storage;
}

}  // namespace shardsim
