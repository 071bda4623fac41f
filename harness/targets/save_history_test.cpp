#include "harness/targets/save_history.h"

#include <gmock/gmock.h>

namespace shardsim::harness {
namespace {

using testing::ElementsAre;

Checkpoint at_step(int64_t step) {
  Checkpoint saved;
  saved.job.step = step;
  return saved;
}

bool is_gone(const Checkpoint& /*saved*/) {
  return false;
}

TEST(SaveHistory, OnlyAPowerLossUndoesASaveAndOnlyAnUnacknowledgedOne) {
  SaveHistory saves;
  saves.add("a", at_step(1), /*was_acknowledged=*/true);
  saves.add("b", at_step(2), /*was_acknowledged=*/true);
  saves.add("a", at_step(3), /*was_acknowledged=*/false);
  saves.forget_undone("a", is_gone);
  EXPECT_EQ(saves.find("a")->job.step, 3);
  EXPECT_THAT(saves.tags(), ElementsAre("a", "b"));

  saves.lose_power();
  saves.forget_undone("a", is_gone);
  EXPECT_EQ(saves.find("a")->job.step, 1);
  EXPECT_THAT(saves.tags(), ElementsAre("b", "a"));
}

TEST(SaveHistory, ASaveThatOutlivesAPowerLossStaysDue) {
  SaveHistory saves;
  saves.add("a", at_step(1), /*was_acknowledged=*/false);
  saves.lose_power();
  saves.forget_undone("a", [](const Checkpoint&) { return true; });
  saves.forget_undone("a", is_gone);
  EXPECT_NE(saves.find("a"), nullptr);
}

}  // namespace
}  // namespace shardsim::harness
