#include "cli/own_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include <csignal>
#include <iomanip>
#include <map>

#include "support/formats/file.h"
#include "support/formats/input_error.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

namespace fs = std::filesystem;

// What stands in place of a hash while the process whose id follows is writing the file.
constexpr char claim_mark = '*';

std::string hash_of(const fs::path& file) {
  std::ifstream stream = formats::open_for_reading(file);
  std::vector<char> piece(1 << 20);
  uint64_t hash = 0;
  while (stream.read(piece.data(), std::ssize(piece)).gcount() > 0) {
    hash = XXH3_64bits_withSeed(piece.data(), stream.gcount(), hash);
  }
  return concat(std::hex, hash);
}

// Holds a lock on the folder, if there is one, since several runs may share it.
class Manifest {
 public:
  explicit Manifest(fs::path folder)
      : folder_(std::move(folder)), lock_(open(folder_.c_str(), O_RDONLY | O_CLOEXEC)) {
    flock(lock_, LOCK_EX);
    std::ifstream lines(folder_ / name);
    for (std::string hash, file; lines >> hash >> std::quoted(file);) {
      // Nothing that it says of a place outside the folder counts.
      const fs::path path = fs::path(file).lexically_normal();
      if (path.is_relative() && !path.empty() && *path.begin() != "..")
        hashes[folder_ / path] = hash;
    }
    as_read_ = hashes;
  }
  Manifest(const Manifest&) = delete;
  Manifest& operator=(const Manifest&) = delete;
  ~Manifest() { close(lock_); }

  bool is_ours(const fs::path& file) const {
    const auto entry = hashes.find(file);
    return entry != hashes.end() && fs::is_regular_file(fs::symlink_status(file)) &&
           (entry->second[0] == claim_mark || entry->second == hash_of(file));
  }

  void require_replaceable(Paths files) const {
    for (const fs::path& file : files) {
      std::error_code ignored;
      if (!fs::exists(fs::symlink_status(file, ignored)) || is_ours(file)) continue;
      throw formats::InputError({file},
                                "would be replaced, and is not as shardsim wrote it; move it away, "
                                "or choose another --out");
    }
  }

  void save() const {
    if (hashes == as_read_) return;
    std::ostringstream text;
    for (const auto& [file, hash] : hashes) {
      text << hash << " " << std::quoted(file.lexically_relative(folder_).string()) << "\n";
    }
    formats::write_text(folder_ / name, text.str());
  }

  std::map<fs::path, std::string> hashes;

 private:
  static constexpr std::string_view name = ".shardsim-files";

  fs::path folder_;
  int lock_;
  std::map<fs::path, std::string> as_read_;
};

}  // namespace

void require_replaceable(const fs::path& folder, Paths files) {
  Manifest(folder).require_replaceable(files);
}

void claim_files(const fs::path& folder, Paths files) {
  if (files.empty()) return;
  fs::create_directories(folder);
  Manifest manifest(folder);
  manifest.require_replaceable(files);
  for (const fs::path& file : files) manifest.hashes[file] = concat(claim_mark, getpid());
  manifest.save();
}

void settle_claims(const fs::path& folder) {
  Manifest manifest(folder);
  for (auto& [file, hash] : manifest.hashes) {
    if (hash[0] != claim_mark) continue;
    const auto writer = static_cast<pid_t>(std::strtol(&hash[1], nullptr, 10));
    if (writer != getpid() && kill(writer, 0) == 0) continue;
    hash = fs::is_regular_file(file) ? hash_of(file) : "";
  }
  std::erase_if(manifest.hashes, [](const auto& entry) { return entry.second.empty(); });
  manifest.save();
}

void remove_own_files(const fs::path& folder,
                      const std::function<bool(const fs::path&)>& is_chosen) {
  Manifest manifest(folder);
  std::vector<fs::path> removed;
  for (const auto& [file, hash] : manifest.hashes) {
    if (is_chosen(file) && manifest.is_ours(file) && fs::remove(file)) removed.push_back(file);
  }
  for (const fs::path& file : removed) manifest.hashes.erase(file);
  manifest.save();
}

}  // namespace shardsim::cli
