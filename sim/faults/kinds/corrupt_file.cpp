#include "sim/faults/fault.h"

namespace shardsim::sim {
namespace {

// Every reader of a checkpoint's files reads this byte, which is inside a header.
void flip_early_byte(int64_t offset_bytes, std::span<std::byte> bytes) {
  const int64_t at = 10 - offset_bytes;
  if (at >= 0 && at < std::ssize(bytes)) bytes[at] ^= std::byte{1};
}

// By an addition, so that a second fault cannot undo the first.
void change_last_byte(Disk& disk, const FiredFault& fired, const Random& /*random*/) {
  if (!fired.is_on(disk)) return;
  const std::unique_ptr<ReadableFile> original = disk.open(fired.file);
  std::vector<std::byte> bytes(original->size_bytes());
  original->read(0, bytes);
  if (!bytes.empty()) bytes.back() = static_cast<std::byte>(static_cast<int>(bytes.back()) + 1);
  const std::unique_ptr<WritableFile> file = disk.create(fired.file);
  file->append(bytes);
  file->sync();
  disk.sync_folder(fired.file.parent_path());
}

}  // namespace

// Other ranks may be reading the file, so at first only this one sees the damage.
FaultKind corrupt_file_fault() {
  return {.name = "corrupt_file",
          .promise = Promise::refused_load,
          .calls = {Call::create, Call::open},
          .inject = [](Injection& at) { at.after_read = flip_early_byte; },
          .change_disk = change_last_byte};
}

}  // namespace shardsim::sim
