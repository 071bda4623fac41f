#pragma once

#include <span>
#include <string>

#include "support/shape.h"

namespace shardsim::engine {

// A module's buffer. Each rank has its own.
struct ModelBuffer {
  struct Description {
    std::string name;
    Shape shape;
    std::string dtype;  // As LibTorch names it.
  };

  Description description;
  std::span<std::byte> bytes;
};

}  // namespace shardsim::engine
