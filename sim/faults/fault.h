#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string_view>
#include <variant>

#include "engine/platform/platform.h"

namespace shardsim::sim {

enum class FaultKind {
  straggle,
  nonfinite_gradient,
  crash,
  hang,
  link_down,
  out_of_memory,
  disk_full,
  io_error,
  power_loss,
  corrupt_file,
  missing_file,
  bit_flip,
  skip_collective
};

inline constexpr auto fault_names = std::to_array<std::string_view>(
    {"straggle", "nonfinite_gradient", "crash", "hang", "link_down", "out_of_memory", "disk_full",
     "io_error", "power_loss", "corrupt_file", "missing_file", "bit_flip", "skip_collective"});

inline std::string_view name_of(FaultKind kind) {
  return fault_names[static_cast<size_t>(kind)];
}

inline bool stops_the_job(FaultKind kind) {
  return kind >= FaultKind::crash && kind <= FaultKind::power_loss;
}
inline bool damages_a_file(FaultKind kind) {
  return kind == FaultKind::corrupt_file || kind == FaultKind::missing_file;
}
inline bool affects_only_files(FaultKind kind) {
  return kind == FaultKind::disk_full || kind == FaultKind::io_error || damages_a_file(kind);
}
// No engine can promise anything about these. A check has to notice them.
inline bool is_silent(FaultKind kind) {
  return kind == FaultKind::bit_flip || kind == FaultKind::skip_collective;
}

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

bool can_fire_at(FaultKind kind, Call call);

struct Fault {
  FaultKind kind = FaultKind::crash;
  int rank = 0;
  std::optional<int64_t> step;
  // From here on, it strikes the operation's first call that it can. A number counts the rank's
  // calls: of that step if there is one, and otherwise of the run.
  std::variant<std::monostate, CollectiveKind, Phase, int64_t> at;
};

// A fault that has fired.
struct FiredFault {
  size_t index = 0;  // In the list of faults.
  Fault fault;
  std::filesystem::path file;  // That it damages.
};

}  // namespace shardsim::sim
