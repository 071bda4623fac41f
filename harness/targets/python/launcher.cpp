#include "harness/targets/python/launcher.h"

#include "support/text.h"

namespace shardsim::harness::python {
namespace {

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): none is set.
  return value != nullptr ? value : "";
}

int number_of(const std::string& name) {
  return static_cast<int>(std::strtol(variable(name).c_str(), nullptr, 10));
}

}  // namespace

std::optional<Launcher> Launcher::find() {
  Launcher launcher;
  // First, since mpirun may in turn have started a torchrun on each machine.
  if (!variable("TORCHELASTIC_RUN_ID").empty()) {
    launcher = {.name = "torchrun",
                .rank = number_of("RANK"),
                .processes = number_of("WORLD_SIZE"),
                .local_rank = number_of("LOCAL_RANK"),
                .ranks_per_machine = number_of("LOCAL_WORLD_SIZE"),
                .job = concat(variable("MASTER_ADDR"), ":", variable("MASTER_PORT"))};
  } else {
    launcher = {.name = "mpirun",
                .rank = number_of("OMPI_COMM_WORLD_RANK"),
                .processes = number_of("OMPI_COMM_WORLD_SIZE"),
                .local_rank = number_of("OMPI_COMM_WORLD_LOCAL_RANK"),
                .ranks_per_machine = number_of("OMPI_COMM_WORLD_LOCAL_SIZE"),
                .job = variable("PMIX_NAMESPACE")};
  }
  if (launcher.processes < 1 || launcher.ranks_per_machine < 1) return std::nullopt;
  launcher.address = launcher.is_on_one_machine() ? "127.0.0.1" : variable("MASTER_ADDR");
  return launcher;
}

std::filesystem::path Launcher::meeting_file(const std::filesystem::path& folder) const {
  return std::filesystem::absolute(folder) / concat(".meeting-", std::hash<std::string>()(job));
}

}  // namespace shardsim::harness::python
