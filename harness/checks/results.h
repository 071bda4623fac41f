#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/shape.h"

namespace shardsim::harness {

// In the order in which one's failure tends to cause the next one's.
enum class Check {
  buffers,
  error,
  collectives,
  weights,
  gradients,
  update,
  surgery,
  resume,
  recovery,
  memory,
  exported
};

inline constexpr auto check_names = std::to_array<std::string_view>(
    {"buffers", "error", "collectives", "weights", "gradients", "update", "surgery", "resume",
     "recovery", "memory", "export"});

inline std::string_view name_of(Check check) {
  return check_names[static_cast<size_t>(check)];
}

struct Finding {
  Check check = Check::error;
  int64_t step = 0;
  std::vector<int> ranks;  // The culprits, sorted.
  std::string parameter;   // Empty if none is involved.
  std::string message;
  std::optional<Shape> shape;  // The parameter's, at that point of the run.
};

// What the checks have compared and found.
struct Results {
  std::array<int64_t, check_names.size()> comparisons{};
  std::vector<Finding> findings;
  std::string undecided;  // Why the checks could not judge the last step, if they could not.
  int64_t step = 0;       // The one that new findings belong to.

  void count(Check check, int64_t made = 1) { comparisons[static_cast<size_t>(check)] += made; }
  void add(Check check, std::vector<int> ranks, std::string parameter, std::string message) {
    findings.push_back({check, step, std::move(ranks), std::move(parameter), std::move(message)});
  }
};

}  // namespace shardsim::harness
