// The contract of a communicator, on every real back end and any number of ranks.
#include <numeric>

#include "engine/array.h"
#include "engine/mpi/testing.h"
#include "support/testing.h"

namespace shardsim::mpi {
namespace {

using engine::Array;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Kind = CollectiveKind;

class Collectives : public RealRanks {
 protected:
  // Small whole numbers, whose sums are exact in any order and type.
  static float value_of(int from, int64_t index) {
    return static_cast<float>((int64_t{from} * 5 + index * 3 + index / 7) % 13);
  }

  Array make(int64_t numel, DType dtype) {
    return {rig.memory(), numel, dtype, MemoryKind::communication};
  }

  void fill(Elements elements) {
    std::vector<std::byte> bytes(elements.bytes().size());
    for (int64_t i = 0; i < elements.numel; ++i) {
      Elements(bytes.data(), elements.numel, elements.dtype).set(i, value_of(rank, i));
    }
    transfer(rig.device(), bytes, elements.data);
  }

  std::vector<float> read(ConstElements elements) {
    return widened(OnHost(rig.device(), elements).elements());
  }

  std::vector<float> expected_of(const Collective& c) const {
    std::vector<float> expected(c.output_bytes() / element_bytes(c.dtype));
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      if (c.kind == Kind::broadcast) expected[i] = value_of(c.group.rank_at(c.root), i);
      if (c.kind == Kind::all_gather) {
        expected[i] = value_of(c.group.rank_at(static_cast<int>(i / c.count)), i % c.count);
      }
      if (c.kind != Kind::all_reduce && c.kind != Kind::reduce_scatter) continue;
      const int64_t at = c.kind == Kind::all_reduce ? i : c.group.index_of(rank) * c.count + i;
      for (int member = 0; member < c.group.size; ++member) {
        expected[i] += value_of(c.group.rank_at(member), at);
      }
    }
    return expected;
  }

  void expect_right(Collective c, bool in_place) {
    const int64_t in_numel = c.input_bytes() / element_bytes(c.dtype);
    const int64_t out_numel = c.output_bytes() / element_bytes(c.dtype);
    const Array one = make(std::max(in_numel, out_numel), c.dtype);
    const Array other = make(out_numel, c.dtype);
    const auto part = [&](int64_t numel) {
      return one.elements().slice(numel < one.numel() ? c.group.index_of(rank) * c.count : 0,
                                  numel);
    };
    const Elements output = in_place ? part(out_numel) : other.elements();
    fill(part(in_numel));
    c.input = part(in_numel).data;
    c.output = output.data;
    endpoint->run(c);
    EXPECT_EQ(read(output), expected_of(c))
        << Signature(c).describe() << (in_place ? " in place" : "");
  }

  void expect_every_kind_right(RankGroup group) {
    for (const Kind kind :
         {Kind::broadcast, Kind::all_gather, Kind::all_reduce, Kind::reduce_scatter}) {
      for (const DType dtype : training_dtypes) {
        for (const int64_t count : {0, 1, 3, 2501}) {
          const int root = kind == Kind::broadcast ? group.size - 1 : 0;
          expect_right({.kind = kind, .group = group, .dtype = dtype, .count = count, .root = root},
                       false);
          expect_right({.kind = kind, .group = group, .dtype = dtype, .count = count, .root = root},
                       true);
        }
      }
    }
  }

  Stop stop_of(const std::function<void()>& work) {
    try {
      work();
    } catch (const JobStopped& stopped) {
      EXPECT_THROW(barrier(), CommunicationError);
      return stopped.stop();
    }
    ADD_FAILURE() << "rank " << rank << " went on";
    return {};
  }
};

TEST_F(Collectives, InTheWorld) {
  expect_every_kind_right(endpoint->world());
}

TEST_F(Collectives, InGroupsWithAStride) {
  const RankGroup own{rank % 2, (size + 1 - rank % 2) / 2, 2};
  endpoint->split(own);
  expect_every_kind_right(own);
}

// As an hpZ group may be the short last node, which then gets the same group twice.
TEST_F(Collectives, InPartitionsThatShareAGroup) {
  for (const int ranks_per_node : {2, 4}) {
    const Topology topology{size, ranks_per_node};
    const RankGroup own = topology.members_of(topology.node_of(rank));
    endpoint->split(own);
    expect_right({.kind = Kind::all_gather, .group = own, .count = 2}, true);
  }
}

// Each sends to the ranks from itself on, so one sends to all and one to nobody else.
TEST_F(Collectives, ASparseAllToAll) {
  constexpr int64_t count = 700;
  std::vector<int> all(size);
  std::iota(all.begin(), all.end(), 0);
  const Array input = make((size - rank) * count, DType::f32);
  const Array output = make((rank + 1) * count, DType::f32);
  fill(input.elements());
  endpoint->run({Kind::all_to_all, endpoint->world(), DType::f32, count, input.data(),
                 output.data(), 0, std::span(all).subspan(rank), std::span(all).first(rank + 1)});
  std::vector<float> expected;
  for (int from = 0; from <= rank; ++from) {
    for (int64_t i = 0; i < count; ++i) {
      expected.push_back(value_of(from, (rank - from) * count + i));
    }
  }
  EXPECT_EQ(read(output.elements()), expected);
}

TEST_F(Collectives, MayBeWaitedForInAnyOrder) {
  std::vector<Array> arrays;
  std::vector<std::pair<Collective, Ticket>> flights;
  for (int64_t count = 1; count < 30'000; count *= 4) {
    fill(arrays.emplace_back(make(count, DType::f32)).elements());
    const Collective sum{Kind::all_reduce,     endpoint->world(),   DType::f32, count,
                         arrays.back().data(), arrays.back().data()};
    flights.emplace_back(sum, endpoint->start(sum));
  }
  for (size_t i = 0; i < flights.size(); ++i) {
    endpoint->wait(flights[(rank + i) % flights.size()].second);
  }
  for (size_t i = 0; i < flights.size(); ++i) {
    EXPECT_EQ(read(arrays[i].elements()), expected_of(flights[i].first));
  }
  EXPECT_THROW(endpoint->wait(flights[0].second), std::invalid_argument);
}

class Failures : public Collectives {
 protected:
  void SetUp() override {
    if (size < 2) GTEST_SKIP() << "it needs several ranks";
  }
};

TEST_F(Failures, ADisagreementIsAnErrorOnEveryRank) {
  const Stop stop = stop_of([&] {
    endpoint->run({.group = endpoint->world(),
                   .parameters = std::array<std::string_view, 1>{rank == last ? "odd" : "usual"}});
  });
  EXPECT_THAT(stop.message, AllOf(HasSubstr("(odd;"), HasSubstr("(usual;")));
  EXPECT_EQ(stop.culprits, (size == 2 ? std::vector{0, 1} : std::vector{last}));
}

TEST_F(Failures, ARankThatLeavesIsNamedAtOnce) {
  if (rank == last) endpoint->abort();
  EXPECT_THAT(stop_of([&] {
                expect_right({.kind = Kind::all_reduce, .group = endpoint->world(), .count = 1},
                             true);
              }).culprits,
              ElementsAre(last));
}

// Rank 1 waits for rank 0 in their pair, so the others miss both. Their time runs out first.
TEST_F(Failures, ALateRankIsNamedAndNotThoseThatItHoldsUp) {
  const RankGroup pair = endpoint->topology().members_of(rank / 2);
  endpoint->split(pair);
  barrier();
  endpoint->set_timeout(Seconds(rank == 1 && size > 2 ? 60 : 2));
  const Stop stop = stop_of([&] {
    if (rank == 0) endpoint->sleep(Seconds(60));
    endpoint->run({.group = pair});
    barrier();
  });
  EXPECT_THAT(stop.culprits, ElementsAre(0));
  EXPECT_THAT(stop.message, HasSubstr("rank 0 did not answer within 2 s\n"));
}

// It takes 4 GiB on each rank.
using Huge = RealRanks;

TEST_F(Huge, ACountPastTwoToThe31) {
  constexpr int64_t count = (int64_t{1} << 31) + 5;
  constexpr std::array<int64_t, 4> places{0, (int64_t{1} << 30) - 1, int64_t{1} << 30, count - 1};
  const Buffer<std::byte> bytes(rig.memory(), count, MemoryKind::communication);
  for (size_t i = 0; i < places.size(); ++i) {
    transfer(rig.device(), std::array{static_cast<std::byte>(rank == 0 ? i + 1 : 0)},
             bytes.data() + places[i]);
  }
  endpoint->run(
      {Kind::broadcast, endpoint->world(), DType::byte, count, bytes.data(), bytes.data()});
  for (size_t i = 0; i < places.size(); ++i) {
    EXPECT_EQ(*OnHost(rig.device(), {bytes.data() + places[i], 1, DType::byte}).elements().data,
              static_cast<std::byte>(i + 1));
  }
}

}  // namespace
}  // namespace shardsim::mpi

// `--victim ...` trains. `--small-messages` cuts payloads as a count past 2^31 would be.
int main(int argc, char** argv) try {
  using namespace shardsim::mpi;
  testing::InitGoogleTest(&argc, argv);
  const std::string_view mode = argc > 1 ? argv[1] : "";
  if (mode == "--victim") return train_victim({argv + 2, argv + argc});
  World world(mode == "--small-messages" ? 1001 : World::default_chunk_bytes);
  const std::unique_ptr<Rig> rig = make_rig(world);
  RealRanks::shared() = {&world, rig.get()};
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
