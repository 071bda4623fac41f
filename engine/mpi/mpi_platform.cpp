#include "engine/mpi/mpi_platform.h"

#include "engine/checkpoint.h"
#include "engine/mpi/mpi_communicator.h"
#include "engine/mpi/process.h"
#include "engine/platform/heap_memory.h"

namespace shardsim {

struct MpiPlatform::Parts : mpi::Process {
  HeapMemory memory;
};

MpiPlatform::MpiPlatform(const MpiOptions& options) : parts_(std::make_unique<Parts>()) {
  parts_->endpoint = std::make_unique<mpi::MpiCommunicator>(
      parts_->world, parts_->topology(options.ranks_per_node), mpi::Channel{});
}

MpiPlatform::~MpiPlatform() = default;

Platform MpiPlatform::platform() const {
  return {.communicator = *parts_->endpoint,
          .memory = parts_->memory,
          .storage = &local_storage(),
          .clock = parts_->endpoint.get()};
}

}  // namespace shardsim
