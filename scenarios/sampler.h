#pragma once

#include <functional>
#include <string>
#include <vector>

namespace shardsim::scenarios {

// The random choices of a generated program, and what its next operation has to suit.
struct Sampler {
  // The part that a restart rewinds.
  struct Position {
    int dp = 1;
    int64_t step = 0;
    bool has_adapters = false;
    bool is_exportable = true;
  };

  bool one_in(int64_t count) const { return between(1, count) == 1; }
  template <typename Choice>
  Choice one_of(const std::vector<Choice>& choices) const {
    return choices[between(0, std::ssize(choices) - 1)];
  }

  std::function<int64_t(int64_t low, int64_t high)> between;  // Both ends included.
  std::function<int(int dp)> hpz_for;   // Null if the configuration is held, and with it hpZ.
  std::vector<std::string> parameters;  // Names that exist throughout the program.
  bool is_language_model = false;
  int dp_unit = 1;  // A restart has a multiple of it. With 0, it keeps its dp.
  Position now;
  std::vector<std::string> tags;  // That have been saved.
};

}  // namespace shardsim::scenarios
