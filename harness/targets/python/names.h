#pragma once

#include <stdexcept>
#include <string>

namespace shardsim::harness::python {

// The enumerator, up to `last`, for which name_of gives this name.
template <typename Enum>
Enum named(const std::string& name, Enum last) {
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (name_of(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  throw std::invalid_argument("a Python rank sent the unknown name '" + name + "'");
}

}  // namespace shardsim::harness::python
