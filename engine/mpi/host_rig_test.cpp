#include "engine/mpi/mpi_communicator.h"
#include "engine/mpi/mpi_platform.h"
#include "engine/mpi/testing.h"
#include "engine/platform/heap_memory.h"

namespace shardsim::mpi {
namespace {

struct HostRig final : Rig {
  explicit HostRig(World& world) : world(world) {}

  std::unique_ptr<Endpoint> join(Topology topology, Channel channel) override {
    return std::make_unique<MpiCommunicator>(world, topology, channel);
  }
  Memory& memory() override { return heap; }
  Device* device() override { return nullptr; }

  World& world;
  HeapMemory heap;
};

// Rank order gives 1, and so does no other rotation. Summed in bf16, the ones would be lost.
TEST_F(RealRanks, MpiSumsInRankOrderAndRoundsOnce) {
  ASSERT_EQ(size, 5);
  float ordered = std::array{1e8F, 1.0F, 3.0F, -1e8F, 1.0F}[rank];
  endpoint->run({CollectiveKind::all_reduce, endpoint->world(), DType::f32, 1, &ordered, &ordered});
  EXPECT_EQ(ordered, 1);

  uint16_t narrow = to_bf16(rank == 0 ? 256 : 1);
  endpoint->run({CollectiveKind::all_reduce, endpoint->world(), DType::bf16, 1, &narrow, &narrow});
  EXPECT_EQ(from_bf16(narrow), 260);
}

// What a rank has started still counts, so the others get as far as they would in the simulator.
TEST_F(RealRanks, MpiFinishesWhatALeaverHadStarted) {
  float value = 1;
  const Ticket ticket = endpoint->start(
      {CollectiveKind::all_reduce, endpoint->world(), DType::f32, 1, &value, &value});
  if (rank == last) return endpoint->abort();
  endpoint->wait(ticket);
  EXPECT_EQ(value, size);
}

}  // namespace

std::unique_ptr<Rig> make_rig(World& world) {
  return std::make_unique<HostRig>(world);
}

void with_platform(const std::function<void(const Platform&)>& program) {
  program(MpiPlatform().platform());
}

}  // namespace shardsim::mpi
