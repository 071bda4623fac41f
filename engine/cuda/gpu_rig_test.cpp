#include "engine/cuda/gpu_platform.h"
#include "engine/cuda/nccl_communicator.h"
#include "engine/mpi/testing.h"

namespace shardsim::mpi {
namespace {

struct GpuRig final : Rig {
  GpuRig(World& world, int gpu) : world(world), own(gpu, nullptr, "") {}

  std::unique_ptr<Endpoint> join(Topology topology, Channel channel) override {
    return cuda::join_nccl(world, topology, channel, own);
  }
  Memory& memory() override { return own.memory(); }
  Device* device() override { return &own; }

  World& world;
  cuda::CudaDevice own;
};

// Nothing here synchronises between the kernel and the collective.
TEST_F(RealRanks, NcclWaitsForTheKernelsBeforeIt) {
  constexpr int64_t numel = 1 << 16;
  const Buffer<float> one(rig.memory(), numel, MemoryKind::communication);
  const Buffer<float> sum(rig.memory(), numel, MemoryKind::communication);
  std::vector<float> values(numel, 1);
  rig.device()->transfer(std::as_bytes(std::span(values)), one.data());
  rig.device()->kernels().copy({{{one.span(), sum.span()}}});
  endpoint->run(
      {CollectiveKind::all_reduce, endpoint->world(), DType::f32, numel, sum.data(), sum.data()});
  rig.device()->transfer(std::as_bytes(sum.span()), values.data());
  EXPECT_THAT(values, testing::Each(size));
}

TEST_F(RealRanks, NcclRefusesAGroupThatWasNotAnnounced) {
  if (size == 1) GTEST_SKIP() << "it needs several ranks";
  EXPECT_THROW(endpoint->run({.group = {rank}}), std::invalid_argument);
}

}  // namespace

std::unique_ptr<Rig> make_rig(World& world) {
  return std::make_unique<GpuRig>(world,
                                  cuda::gpu_for(world.rank_on_host(), world.ranks_on_host(), true));
}

void with_platform(const std::function<void(const Platform&)>& program) {
  program(GpuPlatform().platform());
}

}  // namespace shardsim::mpi
