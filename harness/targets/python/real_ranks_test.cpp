#include "harness/targets/python/real_ranks.h"

#include <gmock/gmock.h>

namespace shardsim::harness::python {
namespace {

using testing::ElementsAre;

TEST(EdgeRanks, LieAroundTheEndOfBothKindsOfShard) {
  const ShardGeometry small{.dp = 2048, .hpz = 16, .numel = 32};
  EXPECT_THAT(edge_ranks({&small, 1}, 100), ElementsAre(0, 1, 2, 15, 16, 31, 32, 33, 2047));
}

TEST(EdgeRanks, StayInTheJob) {
  const std::vector<ShardGeometry> geometries{{4, 4, 8}, {4, 4, 0}};
  EXPECT_THAT(edge_ranks(geometries, 100), ElementsAre(0, 3));
}

TEST(EdgeRanks, KeepToTheLimitAndHaveRankZero) {
  const ShardGeometry small{.dp = 2048, .hpz = 16, .numel = 32};
  EXPECT_THAT(edge_ranks({&small, 1}, 2), ElementsAre(0, 2047));
  EXPECT_THAT(edge_ranks({&small, 1}, 0), ElementsAre(0));
}

}  // namespace
}  // namespace shardsim::harness::python
