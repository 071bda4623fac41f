#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/platform/communicator.h"
#include "support/text.h"

namespace shardsim::mpi {

// Why a job cannot go on. It passes from rank to rank, so that all name the same culprit.
struct Stop {
  enum class Cause { failure, mismatch, timeout, end };

  static Stop late(int rank, Seconds timeout) {
    return {Cause::timeout,
            {rank},
            concat("rank ", rank, " did not answer within ", timeout.count(), " s")};
  }
  void serialize(auto& archive) { archive(cause, culprits, message); }

  Cause cause = Cause::failure;
  std::vector<int> culprits;  // Sorted.
  std::string message;
};

class JobStopped : public CommunicationError {
 public:
  explicit JobStopped(const Stop& stop)
      : CommunicationError(stop.message), stop_(std::make_shared<const Stop>(stop)) {}

  const Stop& stop() const { return *stop_; }

 private:
  std::shared_ptr<const Stop> stop_;  // Copies without throwing.
};

}  // namespace shardsim::mpi
