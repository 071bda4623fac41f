#include "engine/platform/communicator.h"

#include <array>

namespace shardsim {

std::string_view name_of(DType dtype) {
  constexpr std::array names{"byte", "fp32", "fp64"};
  return names.at(static_cast<size_t>(dtype));
}

std::string_view name_of(CollectiveKind kind) {
  constexpr std::array names{"broadcast", "all_gather", "all_reduce", "reduce_scatter"};
  return names.at(static_cast<size_t>(kind));
}

int64_t element_bytes(DType dtype) {
  constexpr std::array sizes{1, 4, 8};
  return sizes.at(static_cast<size_t>(dtype));
}

int64_t Collective::input_bytes() const {
  return count * element_bytes(dtype) * (kind == CollectiveKind::reduce_scatter ? group.size : 1);
}

int64_t Collective::output_bytes() const {
  return count * element_bytes(dtype) * (kind == CollectiveKind::all_gather ? group.size : 1);
}

}  // namespace shardsim
