#include "engine/platform/communicator.h"

#include <array>

namespace shardsim {

std::string_view name_of(CollectiveKind kind) {
  constexpr std::array names{"broadcast", "all_gather", "all_reduce", "reduce_scatter",
                             "all_to_all"};
  return names.at(static_cast<size_t>(kind));
}

int64_t Collective::input_bytes() const {
  if (kind == CollectiveKind::all_to_all) return piece_bytes() * std::ssize(send_to);
  return piece_bytes() * (kind == CollectiveKind::reduce_scatter ? group.size : 1);
}

int64_t Collective::output_bytes() const {
  if (kind == CollectiveKind::all_to_all) return piece_bytes() * std::ssize(receive_from);
  return piece_bytes() * (kind == CollectiveKind::all_gather ? group.size : 1);
}

}  // namespace shardsim
