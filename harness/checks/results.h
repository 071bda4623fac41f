#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/shape.h"

namespace shardsim::harness {

struct Finding {
  std::string check;
  int64_t step = 0;
  std::vector<int> ranks;  // The culprits, sorted.
  std::string parameter;   // Empty if none is involved.
  std::string message;
  std::optional<Shape> shape;  // The parameter's, at that point of the run.
};

// Of one thing that can be known about a script's values.
struct Coverage {
  bool made = false;
  std::string obstacle;  // The first reason for which it was left out.

  bool is_whole() const { return made && obstacle.empty(); }
};

// What the checks have compared and found.
struct Results {
  void count(int64_t made = 1) { comparisons[check] += made; }
  Finding& add(std::vector<int> ranks, std::string parameter, std::string message) {
    return findings.emplace_back(
        Finding{check, step, std::move(ranks), std::move(parameter), std::move(message)});
  }
  void cover(const std::string& name) { coverage[name].made = true; }
  void leave_out(const std::string& name, const std::string& reason) {
    if (coverage[name].obstacle.empty()) coverage[name].obstacle = reason;
  }

  bool is_clean() const { return findings.empty() && undecided.empty(); }
  int64_t count_of(const std::string& name) const {
    return comparisons.contains(name) ? comparisons.at(name) : 0;
  }

  std::map<std::string, int64_t> comparisons;  // By check.
  std::map<std::string, Coverage> coverage;
  std::vector<Finding> findings;
  std::string undecided;  // Why the checks could not judge the last step, if they could not.
  // What new comparisons and findings belong to.
  std::string check;
  int64_t step = 0;
  // Of the last observation, for the report.
  std::optional<double> reference_loss;
  std::string note;
};

}  // namespace shardsim::harness
