#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace shardsim::formats {

class RegexError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A regular expression in PCRE2's syntax, which has what Python's has. Threads may share one.
// Everything throws RegexError: for a malformed pattern, or for a match that backtracks for ever.
class Regex {
 public:
  explicit Regex(const std::string& pattern);

  // Whether it matches the whole text.
  bool matches(std::string_view text) const;
  // The first match and then its groups, of which an unused one is empty. Nothing if there is none.
  std::vector<std::string> find(std::string_view text) const;
  // Replaces every match. "$1" stands for a group, and "$*MARK" for the name in a (*:NAME).
  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  struct Code;

  std::vector<std::string> match(std::string_view text, unsigned options) const;

  std::shared_ptr<const Code> code_;
};

}  // namespace shardsim::formats
