#include "engine/layout.h"

#include <gtest/gtest.h>

namespace shardsim::engine {
namespace {

TEST(Layout, TheLastRanksMayHoldOnlyPadding) {
  const Layout layout{.numel = 5, .ranks = 4};
  EXPECT_EQ(layout.primary(1), (Slice{2, 2}));
  EXPECT_EQ(layout.primary(2), (Slice{4, 1}));
  EXPECT_EQ(layout.primary(3), (Slice{5, 0}));
}

TEST(Layout, ASecondaryShardPastTheEndIsEmptyAndStillInside) {
  const Layout layout{.numel = 32, .ranks = 2048, .hpz = 16};
  EXPECT_EQ(layout.secondary_numel(), 128);
  EXPECT_EQ(layout.secondary(16), (Slice{0, 32}));
  EXPECT_EQ(layout.secondary(31), (Slice{32, 0}));
  EXPECT_EQ(layout.secondary_group(31), (RankGroup{.first = 16, .size = 16}));
}

void expect_tiling(const Layout& layout, Slice (Layout::*slice_of)(int) const, int parts) {
  int64_t end = 0;
  for (int rank = 0; rank < parts; ++rank) {
    const Slice slice = (layout.*slice_of)(rank);
    ASSERT_EQ(slice.offset, end);
    end += slice.numel;
  }
  EXPECT_EQ(end, layout.numel);
}

TEST(Layout, ShardsTileTheParameter) {
  for (const int64_t numel : {0L, 1L, 47L, 48L, 49L, (1L << 33) + 1}) {
    for (const auto& [ranks, hpz] : {std::pair(1, 1), {7, 7}, {48, 16}, {16384, 8}}) {
      expect_tiling({numel, ranks, hpz}, &Layout::primary, ranks);
      expect_tiling({numel, ranks, hpz}, &Layout::secondary, hpz);
    }
  }
}

}  // namespace
}  // namespace shardsim::engine
