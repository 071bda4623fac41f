#include "engine/mpi/blame.h"

#include "support/testing.h"

namespace shardsim::mpi {
namespace {

using testing::ElementsAre;

TEST(Blame, TheLateRanksAreAtTheEndsOfTheChains) {
  EXPECT_THAT(find_late(std::vector{1, 4}, {{1, {2}}, {2, {3, 1}}, {4, {3, 7}}, {5, {6}}}),
              ElementsAre(3, 7));
  EXPECT_THAT(find_late(std::vector{2, 1}, {{1, {2}}, {2, {0}}, {0, {}}}), ElementsAre(1, 2));
}

TEST(Blame, TheLargestPartyIsRight) {
  const Signature usual(Collective{.count = 2});
  const Signature odd(Collective{.count = 3});
  EXPECT_FALSE(find_mismatch({{0, usual}, {1, usual}}));
  EXPECT_THAT(find_mismatch({{0, odd}, {1, usual}, {2, usual}})->culprits, ElementsAre(0));
  EXPECT_THAT(find_mismatch({{0, odd}, {1, usual}})->culprits, ElementsAre(0, 1));
}

}  // namespace
}  // namespace shardsim::mpi
