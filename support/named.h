// Things by their names, such as the registered faults, operations and checks.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace shardsim {

template <typename Kind>
std::vector<std::string_view> names_of(const std::vector<Kind>& kinds) {
  std::vector<std::string_view> names;
  for (const Kind& kind : kinds) {
    if (std::ranges::count(names, kind.name) == 0) names.push_back(kind.name);
  }
  return names;
}

// There must be one.
template <typename Kind>
const Kind& named(const std::vector<Kind>& kinds, std::string_view name) {
  return kinds.at(std::ranges::find(kinds, name, &Kind::name) - kinds.begin());
}

// The enumerator, up to `last`, for which name_of gives this name.
template <typename Enum>
Enum enumerator_named(const std::string& name, Enum last) {
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (name_of(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  throw std::invalid_argument("nothing is called '" + name + "'");
}

}  // namespace shardsim
