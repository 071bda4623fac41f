#pragma once

#include <stdexcept>
#include <string>

namespace shardsim::formats {

struct Location {
  std::string file;
  int line = 0;  // From 1; 0 where the cause is the file as a whole.
};

// Something that the user gave is wrong, and the user can fix it. Reads "FILE:LINE: CAUSE".
class InputError : public std::runtime_error {
 public:
  InputError(const Location& where, const std::string& cause)
      : std::runtime_error(where.file + (where.line > 0 ? ":" + std::to_string(where.line) : "") +
                           ": " + cause) {}
};

}  // namespace shardsim::formats
