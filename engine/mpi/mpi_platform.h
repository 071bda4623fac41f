// Training on the CPU, in the processes that mpirun starts.
#pragma once

#include <memory>

#include "engine/platform/platform.h"

namespace shardsim {

struct MpiOptions {
  int ranks_per_node = 0;  // For qgZ. By default, as many as there are on the first host.
};

// This process as one rank of a job, with the heap and the local file system.
//
// It initialises and finalises MPI, unless the program has initialised it. Every process makes one,
// and its destructor waits for the others. After an error it waits for nobody: let the process
// exit, and mpirun ends the job.
class MpiPlatform {
 public:
  explicit MpiPlatform(const MpiOptions& options = {});
  ~MpiPlatform();

  // Valid while this lives.
  Platform platform() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace shardsim
