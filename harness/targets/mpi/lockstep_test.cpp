// A validation must fail when its sides differ, and say where. Both are simulated here, and the
// second is not given the same job; cli/validate_test.py does the same with real processes.
#include "harness/targets/mpi/lockstep.h"

#include "harness/targets/engine/testing.h"

namespace shardsim::harness::validation {
namespace {

using scenarios::ScenarioText;
using testing::HasSubstr;
using testing::StartsWith;

// Changes what it observed in step 1, where the checks allow that much.
class Nudged final : public RankPool {
 public:
  using Nudge = std::function<void(Observation&)>;

  Nudged(std::unique_ptr<RankPool> pool, Nudge nudge)
      : pool_(std::move(pool)), nudge_(std::move(nudge)) {}

  Storage& storage() override { return pool_->storage(); }
  void launch(const Job& job, const formats::Location& where) override {
    pool_->launch(job, where);
  }
  Observation carry_out(const Command& command, const Job& job, const CommandData& data,
                        UseListener* listener) override {
    Observation observed = pool_->carry_out(command, job, data, listener);
    if (nudge_ && command.activity == Activity::step && job.step == 1) nudge_(observed);
    return observed;
  }

 private:
  std::unique_ptr<RankPool> pool_;
  Nudge nudge_;
};

Validation compare(const Scenario& one, const Scenario& other, const Nudged::Nudge& nudge = {}) {
  return run_in_lockstep(
      {one, make_simulated_ranks(one, {.traces = true})},
      {other,
       std::make_unique<Nudged>(make_simulated_ranks(other, {.jobs = 2, .traces = true}), nudge)});
}

Difference difference_of(const ScenarioText& other, const Nudged::Nudge& nudge = {}) {
  const Validation validation = compare(ScenarioText().parse(), other.parse(), nudge);
  EXPECT_EQ(validation.verdict(), Verdict::fail);
  EXPECT_EQ(validation.simulated.verdict(), Verdict::pass);
  return validation.comparison.difference().value();
}

void nudge_gradient(Observation& observed) {
  float& element = observed.gradients[2]->at(7);
  element = std::nextafter(element, 0.0F);
}

TEST(Lockstep, EqualRunsPass) {
  const Scenario scenario =
      ScenarioText{.program = "train: 1, save: a, restart: {dp: 3}, evaluate: 1, train: 1"}.parse();
  const Validation validation = compare(scenario, scenario);
  EXPECT_EQ(validation.verdict(), Verdict::pass);
  EXPECT_EQ(validation.simulated.digest, run_scenario(scenario).digest);
  EXPECT_EQ(validation.comparison.collectives(), validation.real.results.count_of("collectives"));
}

TEST(Lockstep, GivesTheStepRankAndParameterOfOneBit) {
  const Difference found = difference_of({}, nudge_gradient);
  EXPECT_EQ(std::tuple(found.step, found.rank, found.parameter), std::tuple(1, 2, "b.w"));
  EXPECT_THAT(found.message, StartsWith("element 7 of its gradient differs"));
}

TEST(Lockstep, ComparesLossesWeightsAndMoments) {
  EXPECT_EQ(
      difference_of({}, [](auto& observed) { observed.ranks[3].losses[0] *= 1 + 1e-12; }).rank, 3);
  EXPECT_THAT(difference_of(
                  {}, [](auto& observed) { observed.ranks[1].summary.gradient_norm *= 1 + 1e-12; })
                  .message,
              HasSubstr("gradient norm"));
  EXPECT_THAT(
      difference_of({.config = "optimizer: {type: AdamW, params: {lr: 0.002, weight_decay: 0}}"})
          .message,
      HasSubstr("of its weight"));
  EXPECT_THAT(
      difference_of({}, [](auto& observed) { observed.state.optimizer[0].second_moment[0] *= 2; })
          .message,
      HasSubstr("second moment"));
}

// The digests are equal in both of these.
TEST(Lockstep, ComparesCollectivesAndTraffic) {
  EXPECT_THAT(
      difference_of({.zero = "stage3_param_persistence_threshold: 0, reduce_bucket_size: 9"})
          .message,
      HasSubstr("real: reduce_scatter of gradients"));
  EXPECT_THAT(difference_of({.ranks_per_node = 2}).message, HasSubstr("across nodes"));
}

TEST(Lockstep, NeitherSideMayStopOrGoOnAlone) {
  EXPECT_THAT(difference_of({.more = "faults: [{kind: crash, rank: 1, step: 1}]"}).message,
              HasSubstr("real: stopped after crash"));
  EXPECT_THAT(difference_of({.program = "train: 1"}).message, HasSubstr("the real run went on"));
  EXPECT_THAT(difference_of({.program = "train: 3"}).message, HasSubstr("the real run went on"));
}

TEST(Lockstep, SumsOnTheWireMayRoundOtherwiseWithinTheirBound) {
  const Scenario scenario = ScenarioText().parse();
  Scenario on_nccl = scenario;
  on_nccl.job.sums_on_the_wire = true;
  const Validation rounded = compare(scenario, on_nccl, nudge_gradient);
  EXPECT_EQ(rounded.verdict(), Verdict::pass);
  EXPECT_EQ(rounded.comparison.rounding().value().parameter, "b.w");
  EXPECT_EQ(
      compare(scenario, on_nccl, [](auto& observed) { observed.gradients[2]->at(7) *= 1.001F; })
          .verdict(),
      Verdict::fail);
}

}  // namespace
}  // namespace shardsim::harness::validation
