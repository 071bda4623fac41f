#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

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
  void add(const Job& job, int64_t step, const Observation& observed);
  // Keeps the journals of these ranks in the last operation.
  void keep(std::span<const int> ranks);
  void finish() { last_.reset(); }
  const std::vector<OperationLog>& operations() const { return operations_; }

 private:
  std::vector<OperationLog> operations_;
  std::shared_ptr<const std::vector<sim::Journal>> last_;
};

}  // namespace shardsim::harness
