#include "sim/cluster.h"

#include <array>
#include <cmath>

#include "support/testing.h"

namespace shardsim::sim {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Task = std::function<void(const Platform&)>;

// An all-gather of each rank's number.
struct Gather {
  explicit Gather(const Platform& platform, std::string_view parameter = "w")
      : input(platform.memory, 1, MemoryKind::shard),
        output(platform.memory, platform.communicator.world().size, MemoryKind::gathered),
        names{parameter},
        collective{.kind = CollectiveKind::all_gather,
                   .group = platform.communicator.world(),
                   .count = 1,
                   .input = input.data(),
                   .output = output.data(),
                   .parameters = names} {
    input.span()[0] = static_cast<float>(platform.communicator.rank());
  }

  Buffer<float> input;
  Buffer<float> output;
  std::array<std::string_view, 1> names;
  Collective collective;
};

Incident only_incident(const Task& task) {
  const Outcome outcome = Cluster({.topology = {.ranks = 4}, .jobs = 2}).run(task);
  EXPECT_EQ(outcome.incidents.size(), 1);
  return outcome.incidents.at(0);
}

TEST(Cluster, AnOutputIsPoisonUntilItsWait) {
  for (const uint64_t seed : {0, 1}) {
    Cluster cluster({.topology = {.ranks = 3}, .seed = seed});
    const Outcome outcome = cluster.run([&](const Platform& platform) {
      const Gather gather(platform);
      std::ranges::fill(gather.output.span(), 0);
      const Ticket ticket = platform.communicator.start(gather.collective);
      for (const float value : gather.output.span()) {
        EXPECT_TRUE(seed == 0 ? std::isnan(value) : std::isfinite(value) && value > 1e30F);
      }
      platform.communicator.wait(ticket);
      EXPECT_THAT(gather.output.span(), ElementsAre(0, 1, 2));
    });
    EXPECT_THAT(outcome.incidents, IsEmpty());
  }
}

TEST(Cluster, SumsInRankOrderWhoeverArrivesFirst) {
  constexpr std::array terms{1e8F, 1.0F, -1e8F, 1.0F, 0.25F};
  for (const int jobs : {1, 2, 5}) {
    Cluster cluster({.topology = {.ranks = 5}, .jobs = jobs});
    const Outcome outcome = cluster.run([&](const Platform& platform) {
      // The last rank to reach this gather goes on at once, and so reaches the sum first.
      platform.communicator.run(Gather(platform).collective);
      const Buffer<float> buffer(platform.memory, 5, MemoryKind::gradient);
      std::ranges::fill(buffer.span(), terms[platform.communicator.rank()]);
      platform.communicator.run({.kind = CollectiveKind::reduce_scatter,
                                 .group = platform.communicator.world(),
                                 .count = 1,
                                 .input = buffer.data(),
                                 .output = buffer.data()});
      EXPECT_EQ(buffer.span()[0], 1.25F);
    });
    EXPECT_THAT(outcome.incidents, IsEmpty());
  }
}

TEST(Cluster, CountsMemoryAndPoisonsItFreshAndFreed) {
  Cluster cluster({});
  cluster.run([&](const Platform& platform) {
    Buffer<float> buffer(platform.memory, 10, MemoryKind::optimizer);
    const std::span<float> values = buffer.span();
    EXPECT_THAT(values, Each(testing::IsNan()));
    EXPECT_EQ(cluster.memory_usage(0)[MemoryKind::optimizer], 40);
    std::ranges::fill(values, 0);
    buffer = {};
    EXPECT_THAT(values, Each(testing::IsNan()));
  });
  EXPECT_EQ(cluster.memory_usage(0).total_bytes(), 0);
  EXPECT_EQ(cluster.memory_usage(0).peak_bytes, 40);
}

TEST(Cluster, CountsTrafficByNode) {
  // Nodes of 2, 2 and 1 ranks. Each 4-byte shard enters two other nodes, and reaches four ranks.
  const Outcome outcome = Cluster({.topology = {5, 2}}).run([](const Platform& platform) {
    platform.communicator.run(Gather(platform).collective);
  });
  EXPECT_EQ(outcome.traffic, (Traffic{.cross_node_bytes = 40, .in_node_bytes = 40}));
  const Collective sum{.kind = CollectiveKind::all_reduce, .group = {8, 8}, .count = 1};
  EXPECT_EQ(traffic_of(sum, 8, {16, 8}), Traffic{});
  EXPECT_EQ(traffic_of(sum, 9, {16, 8}), Traffic{.in_node_bytes = 8});
}

// Sends the rank's number to the given peers, and returns what came.
std::vector<float> exchange(const Platform& platform, const std::vector<int>& to,
                            const std::vector<int>& from) {
  const Buffer<float> input(platform.memory, std::ssize(to), MemoryKind::communication);
  const Buffer<float> output(platform.memory, std::ssize(from), MemoryKind::communication);
  std::ranges::transform(to, input.data(),
                         [&](int peer) { return 10 * platform.communicator.rank() + peer; });
  platform.communicator.run({.kind = CollectiveKind::all_to_all,
                             .group = platform.communicator.world(),
                             .count = 1,
                             .input = input.data(),
                             .output = output.data(),
                             .send_to = to,
                             .receive_from = from});
  return {output.span().begin(), output.span().end()};
}

TEST(Cluster, AnAllToAllFollowsItsRoutes) {
  const std::vector<std::vector<int>> to{{0, 2}, {2}, {}};
  const std::vector<std::vector<int>> from{{0}, {}, {0, 1}};
  const std::vector<std::vector<float>> expected{{0}, {}, {2, 12}};
  const Outcome outcome = Cluster({.topology = {3, 2}}).run([&](const Platform& platform) {
    const int rank = platform.communicator.rank();
    EXPECT_EQ(exchange(platform, to[rank], from[rank]), expected[rank]);
  });
  EXPECT_THAT(outcome.incidents, IsEmpty());
  EXPECT_EQ(outcome.traffic, Traffic{.cross_node_bytes = 8});
}

TEST(Cluster, AnAllToAllNoticesAnUnexpectedSender) {
  const Incident incident = only_incident([](const Platform& platform) {
    const int rank = platform.communicator.rank();
    exchange(platform, {rank}, {rank == 2 ? 3 : rank});
  });
  EXPECT_EQ(incident.kind, Incident::Kind::mismatch);
  EXPECT_THAT(incident.ranks, ElementsAre(2));
}

TEST(Cluster, SixteenBitsAreSummedInFp32AndRoundedOnce) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const Outcome outcome =
        Cluster({.topology = {.ranks = 3000}}).run([&](const Platform& platform) {
          const Buffer<uint16_t> bits(platform.memory, 1, MemoryKind::communication);
          const Elements value(bits.data(), 1, dtype);
          value.set(0, 1);
          platform.communicator.run({.kind = CollectiveKind::all_reduce,
                                     .group = platform.communicator.world(),
                                     .dtype = dtype,
                                     .count = 1,
                                     .input = bits.data(),
                                     .output = bits.data()});
          EXPECT_EQ(value.get(0), dtype == DType::f16 ? 3000 : 3008);
        });
    EXPECT_THAT(outcome.incidents, IsEmpty());
  }
}

TEST(Cluster, AMismatchBlamesTheMinorityEvenAtEqualSizes) {
  const Incident incident = only_incident([](const Platform& platform) {
    const bool odd = platform.communicator.rank() == 0;
    platform.communicator.run(Gather(platform, odd ? "other" : "w").collective);
  });
  EXPECT_EQ(incident.kind, Incident::Kind::mismatch);
  EXPECT_THAT(incident.ranks, ElementsAre(0));
  EXPECT_EQ(incident.parameter, "other");
}

TEST(Cluster, AHangNamesWhoWaitsAndWhoIsMissing) {
  const Incident incident = only_incident([](const Platform& platform) {
    if (platform.communicator.rank() != 2) platform.communicator.run(Gather(platform).collective);
  });
  EXPECT_EQ(incident.kind, Incident::Kind::hang);
  EXPECT_THAT(incident.ranks, ElementsAre(2));
  EXPECT_EQ(incident.parameter, "w");
  EXPECT_THAT(incident.message, HasSubstr("ranks 0-1, 3 started all_gather"));
}

TEST(Cluster, AnErrorIsReportedOnceAndWithoutTheHangItCauses) {
  const Incident incident = only_incident([](const Platform& platform) {
    if (platform.communicator.rank() % 2 == 1) throw std::runtime_error("odd");
    platform.communicator.run(Gather(platform).collective);
  });
  EXPECT_EQ(incident.kind, Incident::Kind::error);
  EXPECT_THAT(incident.ranks, ElementsAre(1, 3));
  EXPECT_EQ(incident.message, "odd");
}

// Rank 1 does `misuse` between the start and the wait.
std::string breach(const std::function<void(Communicator&, Gather&)>& misuse) {
  const Incident incident = only_incident([&](const Platform& platform) {
    Gather gather(platform);
    const Ticket ticket = platform.communicator.start(gather.collective);
    if (platform.communicator.rank() == 1) misuse(platform.communicator, gather);
    platform.communicator.wait(ticket);
  });
  EXPECT_EQ(incident.kind, Incident::Kind::buffer);
  EXPECT_THAT(incident.ranks, ElementsAre(1));
  return incident.message;
}

TEST(Cluster, CatchesEachMisuseOfABuffer) {
  EXPECT_THAT(breach([](auto&, Gather& gather) { gather.input.span()[0] = 9; }),
              HasSubstr("the input was changed before the wait"));
  EXPECT_THAT(breach([](auto&, Gather& gather) { gather.output.span()[3] = 9; }),
              HasSubstr("the output was written before the wait"));
  EXPECT_THAT(breach([](auto&, Gather& gather) { gather.output = {}; }),
              HasSubstr("freed before the wait"));
  EXPECT_THAT(breach([](auto&, Gather& gather) { gather.output.data()[4] = 9; }),
              HasSubstr("past its end"));
  EXPECT_THAT(breach([](auto&, Gather& gather) { gather.output.data()[-1] = 9; }),
              HasSubstr("before its start"));
  EXPECT_THAT(breach([](Communicator& communicator, Gather& gather) {
                gather.collective.input = gather.output.data();
                communicator.run(gather.collective);
              }),
              HasSubstr("the output was read before the wait"));
  EXPECT_THAT(breach([](Communicator& communicator, Gather& gather) {
                gather.collective.count = 2;
                communicator.run(gather.collective);
              }),
              HasSubstr("too short"));
}

}  // namespace
}  // namespace shardsim::sim
