// The mpirun or torchrun that has started this process, as one of a job's.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace shardsim::harness::python {

struct Launcher {
  // From the variables of Open MPI or torchrun. Empty if neither has started this process.
  static std::optional<Launcher> find();

  bool is_on_one_machine() const { return ranks_per_machine >= processes; }
  // By which the others find process 0, in a folder that all see.
  std::filesystem::path meeting_file(const std::filesystem::path& folder) const;

  std::string name;
  int rank = 0;
  int processes = 1;
  int local_rank = 0;
  int ranks_per_machine = 1;
  std::string address;  // Of process 0. Empty for its host's name.
  std::string job;      // Which tells it from any other that is running.
};

}  // namespace shardsim::harness::python
