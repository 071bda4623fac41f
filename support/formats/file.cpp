#include "support/formats/file.h"

#include <fcntl.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "support/formats/input_error.h"
#include "support/text.h"

namespace shardsim::formats {
namespace {

std::string describe(int error) {
  return std::generic_category().message(error);
}

std::string decoded(const std::string& bytes, const std::filesystem::path& path) {
  using Decoder = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;
  // The stream looks at four bytes before it starts, and is always one character ahead.
  const std::string padded = bytes + std::string(4, ' ');
  rapidjson::MemoryStream source(padded.data(), padded.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> stream(source);
  struct {
    std::string text;
    void Put(char byte) { text += byte; }  // NOLINT(readability-identifier-naming)
  } sink;
  while (source.Tell() <= bytes.size()) {
    if (Decoder::Transcode(stream, sink)) continue;
    const auto breaks = std::ranges::count(sink.text, '\n');
    throw InputError({path, static_cast<int>(breaks) + 1}, "is not valid UTF-8 or UTF-16");
  }
  return std::move(sink.text);
}

void normalise_line_ends(std::string& text) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  std::erase(text, '\r');
}

}  // namespace

std::ifstream open_for_reading(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    throw InputError({path}, "expected a file, found a folder");
  }
  std::ifstream stream(path, std::ios::binary);
  if (!stream) throw InputError({path}, "cannot be read: " + describe(errno));
  return stream;
}

std::string read_text(const std::filesystem::path& path, int64_t max_bytes) {
  // In pieces, because a pipe has no size to ask for.
  std::ifstream stream = open_for_reading(path);
  std::string text;
  std::array<char, 1 << 16> piece{};
  while (stream.read(piece.data(), piece.size()).gcount() > 0) {
    text.append(piece.data(), stream.gcount());
    if (std::ssize(text) > max_bytes) {
      throw InputError(
          {path}, "is larger than the limit of " + format_bytes(static_cast<double>(max_bytes)));
    }
  }
  if (stream.bad()) throw InputError({path}, "cannot be read: " + describe(errno));
  text = decoded(text, path);
  normalise_line_ends(text);
  return text;
}

std::string extension_of(const std::filesystem::path& path) {
  return lower_case(path.extension());
}

void require_writable_folder(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::path existing = std::filesystem::absolute(folder / ".");
  while (!std::filesystem::exists(existing, ignored)) existing = existing.parent_path();
  if (access((existing / ".").c_str(), W_OK | X_OK) != 0) {
    throw InputError({folder}, "cannot be written: " + describe(errno));
  }
}

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)), partial_(concat(path_.string(), ".", getpid(), ".partial")) {
  std::error_code error;
  if (path_.has_parent_path()) std::filesystem::create_directories(path_.parent_path(), error);
  if (error) fail(error.value());
  descriptor_ = open(partial_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail(errno);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  close(descriptor_);
  unlink(partial_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail(errno);
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || std::rename(partial_.c_str(), path_.c_str()) != 0) fail(errno);
  close(std::exchange(descriptor_, -1));
}

void AtomicFile::fail(int error) const {
  throw InputError({path_}, "cannot be written: " + describe(error));
}

void write_text(const std::filesystem::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

}  // namespace shardsim::formats
