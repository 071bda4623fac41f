// The doubles must refuse what the real things forbid, or the tests on them would show nothing.
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>

#include "engine/cuda/cuda_device.h"
#include "engine/cuda/doubles/nccl_double.h"
#include "support/testing.h"

namespace shardsim::cuda {
namespace {

class Doubles : public testing::Test {
 protected:
  Doubles() {
    work_in(folder.path());
    ncclGetUniqueId(&id);
    config.blocking = 0;
  }
  ~Doubles() override { work_in(folder.path().parent_path()); }

  static void work_in(const std::filesystem::path& path) {
    setenv("TMPDIR", path.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): the only thread.
  }

  static ncclResult_t poll(ncclComm_t communicator) {
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(communicator, &state);
    return state;
  }

  ncclComm_t join(int rank = 0, int size = 1) {
    ncclComm_t communicator = nullptr;
    ncclCommInitRankConfig(&communicator, size, id, rank, &config);
    poll(communicator);
    return communicator;
  }

  void gather(ncclComm_t communicator, const float* from, float* to) const {
    ncclAllGather(from, to, 2, ncclFloat32, communicator, stream.get());
    while (poll(communicator) == ncclInProgress) {
      // The call is not in the stream yet.
    }
    cudaStreamQuery(stream.get());
  }

  TemporaryFolder folder;
  ncclUniqueId id{};
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  Stream stream{0};
  Queue queue{0, nullptr};
  DeviceArray<float> floats{queue, 8};
};

TEST_F(Doubles, TwoRanksCannotShareAGpu) {
  join(0, 2);
  EXPECT_EQ(poll(join(1, 2)), ncclInvalidUsage);
}

TEST_F(Doubles, ACallMustBePolledToItsEnd) {
  ncclComm_t communicator = join();
  EXPECT_EQ(ncclAllGather(floats.data(), floats.data(), 2, ncclFloat32, communicator, stream.get()),
            ncclInProgress);
  EXPECT_DEATH(gather(communicator, floats.data(), floats.data()), "in progress");
  ncclCommAbort(communicator);
  EXPECT_DEATH(poll(communicator), "after its end");
}

TEST_F(Doubles, BuffersMustBeOnTheDeviceAndInPlaceOrApart) {
  ncclComm_t communicator = join();
  std::array<float, 2> on_host{};
  gather(communicator, floats.data(), floats.data() + 2);
  EXPECT_DEATH(gather(communicator, floats.data(), floats.data() + 1), "in place");
  EXPECT_DEATH(gather(communicator, floats.data(), floats.data() + 7), "on the device");
  EXPECT_DEATH(gather(communicator, on_host.data(), floats.data()), "on the device");
}

TEST_F(Doubles, AKernelBesideNcclIsARaceIfTheyShareBytes) {
#ifndef SHARDSIM_HEARS_KERNELS
  GTEST_SKIP() << "in this build, the kernels do not report their loads and stores";
#endif
  ncclComm_t communicator = join();
  const CudaKernels kernels(queue);
  const auto copy_beside_gather = [&](float* to, bool waits) {
    const kernels::CopyItem copy{{floats.data() + 6, 2, DType::f32}, {to, 2, DType::f32}};
    kernels.copy({&copy, 1});
    if (waits) Event(queue.stream()).hold_back(stream.get());
    gather(communicator, floats.data(), floats.data() + 2);
    queue.synchronise();
  };
  copy_beside_gather(floats.data() + 4, false);
  copy_beside_gather(floats.data(), true);
  EXPECT_DEATH(copy_beside_gather(floats.data(), false), "NCCL reads on stream .*a kernel writes");
}

TEST_F(Doubles, SendsBelongInAGroupAndSetUpDoesNot) {
  ncclComm_t communicator = join();
  EXPECT_DEATH(ncclSend(floats.data(), 1, ncclFloat32, 0, communicator, stream.get()), "one group");
  EXPECT_DEATH((ncclGroupStart(), join()), "inside a group");
  config.blocking = 1;
  EXPECT_DEATH(join(), "non-blocking");
}

TEST_F(Doubles, TheHostCannotTouchTheDevicesMemory) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "under AddressSanitizer, the device's memory is the heap";
#endif
  EXPECT_DEATH(*static_cast<volatile float*>(floats.data()) = 1, "");
}

TEST_F(Doubles, LibTorchDoesNotMixDevices) {
  const at::Tensor there = at::ones({2}).to(at::Device(prepare_libtorch(0)));
  EXPECT_EQ(there.add(there).sum().item<float>(), 4);
  EXPECT_THAT([&] { there.add(at::ones({2})); }, testing::Throws<c10::Error>());
}

TEST_F(Doubles, AnAllocationGetsTheMemoryThatLibTorchHasKept) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "under AddressSanitizer, the device's memory is the heap";
#endif
  constexpr int64_t half_of_all = int64_t{32} << 30;  // The fixture has some of the other half.
  CudaDevice device(0, nullptr, prepare_libtorch(0));
  at::Tensor tensor = at::empty({half_of_all}, at::device(device.name()).dtype(at::kByte));
  EXPECT_THROW(device.queue().allocate(half_of_all), std::bad_alloc);
  tensor.reset();
  EXPECT_THROW(queue.allocate(half_of_all), std::bad_alloc);
  device.queue().free(device.queue().allocate(half_of_all));
}

}  // namespace
}  // namespace shardsim::cuda
