// Helpers for tests only. The tests of real ranks are one program, which is linked once for each
// back end and started by ranks_test.py.
#pragma once

#include <functional>
#include <memory>

#include "engine/mpi/endpoint.h"
#include "engine/platform/platform.h"
#include "support/testing.h"

namespace shardsim::mpi {

// A back end, as the linked one of host_rig_test.cpp and engine/cuda/gpu_rig_test.cpp makes it.
class Rig {
 public:
  virtual ~Rig() = default;

  virtual std::unique_ptr<Endpoint> join(Topology topology, Channel channel) = 0;
  virtual Memory& memory() = 0;
  virtual Device* device() = 0;
};

std::unique_ptr<Rig> make_rig(World& world);
// Calls it with the back end's public platform.
void with_platform(const std::function<void(const Platform&)>& program);

// The program that the tests of signals stop. Returns its exit code.
int train_victim(std::span<char*> arguments);

// Every rank runs each test, in a job of its own.
class RealRanks : public testing::Test {
 public:
  // For the whole program.
  struct Shared {
    World* world = nullptr;
    Rig* rig = nullptr;
    int64_t jobs = 0;
  };
  static Shared& shared() {
    static Shared all;
    return all;
  }

 protected:
  void barrier() {
    endpoint->run({.kind = CollectiveKind::all_reduce, .group = endpoint->world()});
  }

  Rig& rig = *shared().rig;
  const int rank = shared().world->rank();
  const int size = shared().world->size();
  const int last = size - 1;
  std::unique_ptr<Endpoint> endpoint = rig.join({size, 2}, Channel{shared().jobs++});
};

}  // namespace shardsim::mpi
