#include "support/text.h"

#include <gtest/gtest.h>

#include <vector>

namespace shardsim {
namespace {

TEST(Text, FoldsRanksIntoRuns) {
  EXPECT_EQ(format_ranks(std::vector{3}), "rank 3");
  EXPECT_EQ(format_ranks(std::vector{0, 1, 2, 7, 9, 10}), "ranks 0-2, 7, 9-10");
  EXPECT_EQ(format_ranks(std::vector{0, 2, 4, 6, 8, 10, 12, 14, 16, 18}),
            "ranks 0, 2, 4, 6, 8, 10, 12, 14, ... (10 in all)");
}

TEST(Text, TellsNeighbouringFloatsApart) {
  EXPECT_EQ(format_exact(0.1F), "0.1");
  EXPECT_EQ(format_exact(1.0F + 0x1p-23F), "1.0000001");
}

TEST(Text, ScalesBytes) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1.5 * (1 << 30)), "1.5 GiB");
}

TEST(Text, FindsTheNearestWord) {
  EXPECT_EQ(edit_distance("kitten", "sitting"), 3);
  EXPECT_EQ(nearest("topolgy", std::vector<std::string_view>{"model", "topology"}), "topology");
  EXPECT_EQ(nearest("anything", {}), "");
}

}  // namespace
}  // namespace shardsim
