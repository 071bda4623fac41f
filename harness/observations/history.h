#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "harness/checks/results.h"
#include "harness/observations/observation.h"

namespace shardsim::harness {

// An operation, or one step of it.
struct OperationLog {
  std::string name;
  int64_t step = 0;
  Topology topology;
  int hpz = 1;
  int64_t ticks = 0;                         // Of the rank that took the most.
  std::map<int, sim::Journal> journals;      // By rank. In the middle of a long run, none.
  std::vector<sim::Journal::Sample> memory;  // Rank 0's. There, only the fullest moment.
};

// The course of a run, in as much detail as a person can look at: all ranks of a small job, and
// the first, the last and the culprits of a large one.
class History {
 public:
  void add(std::string name, int64_t step, const Topology& topology, int hpz,
           const Observation& observed);
  // The findings are about the last log.
  std::vector<OperationLog> finish(std::span<const Finding> findings) &&;

 private:
  void keep(std::span<const int> ranks);

  std::vector<OperationLog> operations_;
  std::shared_ptr<const std::vector<sim::Journal>> last_;
};

}  // namespace shardsim::harness
