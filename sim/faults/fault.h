#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <optional>
#include <variant>

#include "engine/platform/platform.h"
#include "sim/disk.h"

namespace shardsim::sim {

// The calls that a rank makes to its platform, as far as faults tell them apart.
enum class Call {
  start_alone,  // A collective of one member.
  start,
  start_gradients_alone,
  start_gradients,
  wait,
  allocate,
  use,  // Of a parameter with elements, in a pass.
  create,
  write,  // Also a sync or a rename.
  open,
  read,  // Also a listing.
  remove,
};

// What a correct job does after a fault.
enum class Promise {
  same_result,
  skipped_step,
  stop,          // Every other rank gets an error that names this one.
  refused_load,  // Of the checkpoint that the file belongs to.
  none,          // It is silent, so a check has to notice it.
};

// The call at which a fault fires. The fault throws, spoils an argument, or sets an effect.
struct Injection {
  // The rank's process ends after so long, and nothing more gets out of it.
  struct Death {
    std::string how;
    Seconds after{};
  };

  Call call = Call::start;
  const Collective* collective = nullptr;
  ConstElements parameter;
  std::filesystem::path file;
  const Platform* platform = nullptr;
  Seconds timeout{};  // Of the rank's collectives.

  std::optional<Death> death;
  bool drops_collective = false;
  std::function<void(int64_t offset_bytes, std::span<std::byte> bytes)> after_read;  // Of `file`.
};

struct FiredFault;

// Each file of kinds/ describes one.
struct FaultKind {
  std::string_view name;
  Promise promise = Promise::stop;
  std::vector<Call> calls;  // At which it can fire. Empty for all.
  void (*inject)(Injection&) = nullptr;
  // What it does to the disk that the ranks share, once they are at rest.
  void (*change_disk)(Disk&, const FiredFault&, const Random&) = nullptr;
  std::string_view noticed_by;  // The check, for a silent one.
  std::string_view drawn_at;    // If a generated scenario may put it in one place only.

  bool can_fire_at(Call call) const { return calls.empty() || std::ranges::count(calls, call) > 0; }
  bool affects_only_files() const {
    return !calls.empty() && std::ranges::min(calls) >= Call::create;
  }
  bool needs_disk() const { return affects_only_files() || change_disk != nullptr; }
};

// Those that sim/CMakeLists.txt lists.
const std::vector<FaultKind>& fault_kinds();

struct Fault {
  const FaultKind* kind = nullptr;
  int rank = 0;
  std::optional<int64_t> step;
  // From here on, it fires at the operation's first call that suits it. A number counts the rank's
  // calls: of that step if there is one, and otherwise of the run.
  std::variant<std::monostate, CollectiveKind, Phase, int64_t> at;
};

struct FiredFault {
  size_t index = 0;  // In the list of faults.
  Fault fault;
  std::filesystem::path file;  // That the call was about.

  // For another process, which has the list of faults too.
  void serialize(auto& archive) {
    std::string path = file;
    archive(index, path);
    file = path;
  }
  Promise promise() const { return fault.kind->promise; }
  bool is_on(Disk& disk) const {
    return std::ranges::count(disk.list(file.parent_path()), file.filename().string()) > 0;
  }
};

}  // namespace shardsim::sim
