#pragma once

#include <string>
#include <vector>

namespace shardsim::sim {

// Something that went wrong on the simulated ranks.
struct Incident {
  enum class Kind {
    buffer,    // A buffer was read early, changed in flight, overrun or freed too soon.
    error,     // A rank threw an exception.
    mismatch,  // Members of a group started different collectives.
    hang,      // Ranks wait for a collective that others never start.
  };

  Kind kind = Kind::error;
  std::vector<int> ranks;  // The culprits, sorted.
  std::string parameter;   // Empty if none is involved.
  std::string message;
};

// LibTorch appends one to its errors, and it differs from build to build.
inline std::string without_stack_trace(const std::string& error) {
  return error.substr(0, error.find("\nException raised from"));
}

}  // namespace shardsim::sim
