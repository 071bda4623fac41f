#include "sim/faults/fault.h"

namespace shardsim::sim {
namespace {

void remove_file(Disk& disk, const FiredFault& fired, const Random& /*random*/) {
  if (!fired.is_on(disk)) return;
  disk.remove(fired.file);
  disk.sync_folder(fired.file.parent_path());
}

}  // namespace

// Other ranks may be reading the file, so at first it is missing only for this one.
FaultKind missing_file_fault() {
  return {.name = "missing_file",
          .promise = Promise::refused_load,
          .calls = {Call::create, Call::open},
          .inject =
              [](Injection& at) {
                if (at.call == Call::create) return;
                throw StorageError(at.file, "cannot be read: No such file or directory");
              },
          .change_disk = remove_file};
}

}  // namespace shardsim::sim
