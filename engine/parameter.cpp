#include "engine/parameter.h"

#include <array>
#include <stdexcept>

#include "support/text.h"

namespace shardsim::engine {

void Parameter::transition(State from, State to) {
  constexpr std::array states{"released", "in flight", "gathered"};
  if (state != from) {
    throw std::logic_error(concat("'", name, "' should be ", states[static_cast<size_t>(from)],
                                  " but is ", states[static_cast<size_t>(state)]));
  }
  state = to;
}

ShardView Parameter::view(int rank) const {
  const Slice slice = layout.primary(rank);
  const auto real = [&](const Buffer<float>& buffer) {
    return buffer.span().first(buffer.empty() ? 0 : slice.numel);
  };
  return {.name = name,
          .offset = slice.offset,
          .weight = real(shard),
          .gradient = real(gradient),
          .has_gradient = used,
          .first_moment = real(first_moment),
          .second_moment = real(second_moment),
          .updates = updates};
}

std::vector<std::string_view> names_of(Parameters parameters) {
  std::vector<std::string_view> names;
  names.reserve(parameters.size());
  for (const Parameter* parameter : parameters) names.emplace_back(parameter->name);
  return names;
}

}  // namespace shardsim::engine
