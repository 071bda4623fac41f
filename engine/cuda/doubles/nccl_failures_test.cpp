// What only a double can bring about, or see.
#include <thread>

#include "engine/cuda/doubles/nccl_double.h"
#include "engine/mpi/testing.h"

namespace shardsim::mpi {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST_F(RealRanks, NcclCommunicatorsEndWithTheJob) {
  endpoint->split({rank});
  EXPECT_EQ(doubles::open_communicators(), 2);
  endpoint.reset();
  EXPECT_EQ(doubles::open_communicators(), 0);
}

TEST_F(RealRanks, AnAsynchronousErrorAbortsEveryRank) {
  const Buffer<float> value(rig.memory(), 1, MemoryKind::communication);
  barrier();
  const Ticket ticket = endpoint->start(
      {CollectiveKind::all_reduce, endpoint->world(), DType::f32, 1, value.data(), value.data()});
  if (rank == 1) doubles::break_network(ncclRemoteError);
  EXPECT_THAT([&] { endpoint->wait(ticket); },
              ThrowsMessage<CommunicationError>(HasSubstr("rank 1 got an error from NCCL")));
  EXPECT_EQ(doubles::open_communicators(), 0);
  doubles::break_network(ncclSuccess);
}

// Rank 0 starts only after the others have given up, and finds all their data there.
TEST_F(RealRanks, WhatAbortedKernelsSentIsNotTakenForAResult) {
  const Buffer<float> value(rig.memory(), 1, MemoryKind::communication);
  const Collective sum{
      CollectiveKind::all_reduce, endpoint->world(), DType::f32, 1, value.data(), value.data()};
  endpoint->split({rank});
  barrier();
  if (rank == 0) {
    std::this_thread::sleep_for(Seconds(2.5));
    EXPECT_THAT([&] { endpoint->run(sum); },
                ThrowsMessage<CommunicationError>(HasSubstr("has left the job")));
  } else {
    static_cast<void>(endpoint->start(sum));
    endpoint->abort();
  }
}

// As if each were blocked in one of CUDA's calls, behind the collective.
TEST_F(RealRanks, TheWatchdogAbortsForRanksThatNeverReachTheirWait) {
  const Buffer<float> value(rig.memory(), 1, MemoryKind::communication);
  barrier();
  endpoint->set_timeout(Seconds(2));
  if (rank == 1) {
    EXPECT_THROW(endpoint->sleep(Seconds(60)), CommunicationError);
    return;
  }
  const Ticket ticket = endpoint->start(
      {CollectiveKind::all_reduce, endpoint->world(), DType::f32, 1, value.data(), value.data()});
  for (int polls = 0; polls < 600 && doubles::open_communicators() > 0; ++polls) {
    std::this_thread::sleep_for(Seconds(0.1));
  }
  EXPECT_EQ(doubles::open_communicators(), 0);
  EXPECT_THAT([&] { endpoint->wait(ticket); },
              ThrowsMessage<CommunicationError>(HasSubstr("rank 1 did not answer within 2 s\n")));
}

}  // namespace
}  // namespace shardsim::mpi
