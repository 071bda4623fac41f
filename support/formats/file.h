// Reading and writing users' files. Every failure is an InputError that names the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>

namespace shardsim::formats {

std::ifstream open_for_reading(const std::filesystem::path& path);

// The content without a byte-order mark, and with "\n" for any line end. UTF-16, which PowerShell
// writes, is converted to UTF-8.
std::string read_text(const std::filesystem::path& path, int64_t max_bytes);

// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

// Fails unless files could be created in the folder, once it is. Creates nothing.
void require_writable_folder(const std::filesystem::path& folder);

// A file that appears whole or not at all. Until `commit`, an older file of that name is untouched.
class AtomicFile {
 public:
  // Creates the folders that are missing.
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  [[noreturn]] void fail(int error) const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  int descriptor_ = -1;
};

void write_text(const std::filesystem::path& path, std::string_view text);

}  // namespace shardsim::formats
