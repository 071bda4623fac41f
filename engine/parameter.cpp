#include "engine/parameter.h"

#include <array>
#include <stdexcept>

#include "support/text.h"

namespace shardsim::engine {

Array Context::padded_copy(ConstElements source, int64_t numel, DType dtype,
                           MemoryKind kind) const {
  Array copy(memory, numel, dtype, kind);
  kernels.copy({{{source, copy.elements()}}});
  return copy;
}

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
  const auto real = [&](const Array& array) { return array.elements().slice(0, slice.numel); };
  const auto moment = [&](const Array& array) { return array.floats().first(real(array).numel); };
  return {.name = name,
          .shape = shape,
          .dtype = dtype,
          .trainable = trainable,
          .offset = slice.offset,
          .weight = real(shards.exact_weight()),
          .gradient = real(gradient),
          .has_gradient = used,
          .first_moment = moment(shards.first_moment),
          .second_moment = moment(shards.second_moment),
          .updates = shards.updates};
}

std::vector<std::string_view> names_of(Parameters parameters) {
  std::vector<std::string_view> names;
  names.reserve(parameters.size());
  for (const Parameter* parameter : parameters) names.emplace_back(parameter->name);
  return names;
}

}  // namespace shardsim::engine
