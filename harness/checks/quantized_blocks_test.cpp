#include "harness/checks/quantized_blocks.h"

#include "support/testing.h"

namespace shardsim::harness {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;

// Two ranks, and messages of 4 elements in blocks of 2: a rank's three of `a`, and its one of `b`.
TEST(QuantizedBlocks, ABoundComesFromTheLargestWeightOfItsOwnBlock) {
  Job job{.topology = {2}};
  job.config.zero.hpz = 2;
  models::parameters_of(job.model) = {{"a", {5}}, {"b", {2}}, {"apart", {1}}};
  const models::Weights weights{{1, -2, 4, 8, 16}, {128, 32}, {1e6}};
  QuantizedBlocks blocks;
  const auto bounds_of = [&](int p) { return blocks.bounds(0, job.parameters()[p], weights[p]); };
  const auto step_of = [](double largest) {
    return DoubleNear(largest / 128 * 1.13, largest / 2000);
  };

  blocks.record(job, 0, {{"a", "b"}, {3, 1}, 2}, weights);
  EXPECT_THAT(bounds_of(0),
              ElementsAre(step_of(2), step_of(2), step_of(128), step_of(16), step_of(16)));
  EXPECT_THAT(bounds_of(1), ElementsAre(step_of(128), step_of(32)));
  EXPECT_TRUE(bounds_of(2).empty());
  EXPECT_TRUE(blocks.bounds(1, job.parameters()[0], weights[0]).empty());

  blocks.record(job, 0, {{"b"}, {1}, 1, /*of_secondary_shards=*/true}, weights);
  EXPECT_THAT(bounds_of(1), ElementsAre(step_of(2 * 128), step_of(2 * 32)));
}

}  // namespace
}  // namespace shardsim::harness
