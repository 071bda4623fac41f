// The controller's simulated disk, as every process's storage. The hosts then need no shared file
// system, and a power loss tears the same bytes as it does in the simulated run.
#pragma once

#include <memory>
#include <vector>

#include "engine/mpi/world.h"
#include "engine/platform/storage.h"

namespace shardsim::harness::validation {

// For one thread.
std::unique_ptr<Storage> connect_to_disk(mpi::World& world);

// Serves one operation's requests. The files that it opens stay open for as long as it lives.
class DiskServer {
 public:
  DiskServer(mpi::World& world, Storage& disk) : world_(world), disk_(disk) {}

  void answer(const mpi::Message& request);

 private:
  mpi::Bytes perform(std::span<const std::byte> request);

  mpi::World& world_;
  Storage& disk_;
  std::vector<std::unique_ptr<WritableFile>> writable_;
  std::vector<std::unique_ptr<ReadableFile>> readable_;
};

}  // namespace shardsim::harness::validation
