// Runs that must pass, and what must not change their results.
#include "harness/targets/engine/engine_executor.h"

#include "harness/targets/engine/footprint.h"
#include "harness/targets/engine/testing.h"
#include "support/testing.h"

namespace shardsim::harness {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

template <typename Field>
auto column(const Report& report, Field StepSummary::* field) {
  std::vector<Field> values;
  values.reserve(report.steps.size());
  for (const Step& step : report.steps) values.push_back(step.*field);
  return values;
}

TEST(Runner, AnExpectedFindingIsMissedEvenIfEveryStepIsSkipped) {
  ScenarioText text{.config = "fp16: {enabled: true, initial_scale_power: 40}"};
  EXPECT_EQ(run_scenario(text.parse()).verdict(), Verdict::inconclusive);
  text.more = "expect: {finding: error}";
  EXPECT_EQ(run_scenario(text.parse()).verdict(), Verdict::fail);
}

TEST(Run, TheDigestFollowsTheSeedAndTheSettings) {
  const std::string digest = expect_pass({}).digest;
  EXPECT_NE(expect_pass({.more = "seed: 2"}).digest, digest);
  EXPECT_NE(expect_pass({.config = "gradient_clipping: 0.01"}).digest, digest);
}

TEST(Run, AnEvaluationSeesTheNextStepsDataAndChangesNothing) {
  const Report report = expect_pass({.program = "train: 1, evaluate: 1, train: 1"});
  EXPECT_DOUBLE_EQ(report.evaluations.at(0).loss, report.steps.at(1).loss);
  EXPECT_EQ(report.steps[1].loss, expect_pass({}).steps.at(1).loss);
}

TEST(Run, HpzKeepsTheBackwardGatherInsideTheNode) {
  const auto steady_bytes = [](int hpz) {
    ScenarioText text{.dp = 16,
                      .layers = "{name: a, params: {w: [1600]}}, {name: b, params: {w: [1600]}}"};
    text.zero += concat(", max_reuse_distance: 0, zero_hpz_partition_size: ", hpz);
    const int64_t two_steps = expect_pass(text).traffic.cross_node_bytes;
    text.program = "train: 3";
    return expect_pass(text).traffic.cross_node_bytes - two_steps;
  };
  constexpr int64_t model_bytes = int64_t{3200} * 4;
  constexpr int64_t totals_bytes = int64_t{2} * 4 * 8;
  EXPECT_EQ(steady_bytes(1), 3 * model_bytes + totals_bytes);
  EXPECT_EQ(steady_bytes(8), 2 * model_bytes + totals_bytes);
}

TEST(Run, AResumedRunEqualsTheUninterruptedOne) {
  const std::string before =
      "resize_embeddings: 14, train: 1, add_lora: {lora_dropout: 0.5, modules_to_save: [lm_head]}, "
      "train: 2, ";
  const auto run = [&](const std::string& rest) {
    ScenarioText text = small_llama(before + rest,
                                    "fp16: {enabled: true, initial_scale_power: 5, "
                                    "loss_scale_window: 1}, scheduler: {type: WarmupLR}");
    text.zero += ", zero_hpz_partition_size: 2, zero_quantized_weights: true";
    return expect_pass(text);
  };
  EXPECT_EQ(run("save: a, restart: {hpz: 4}, train: 4").digest, run("train: 4").digest);

  const Report rewound =
      run("save: a, train: 2, save: b, merge_lora: {}, restart: {from: a}, train: 1");
  EXPECT_EQ(rewound.steps.back().step, 3);
  EXPECT_EQ(rewound.steps.back().gradient_norm, rewound.steps[3].gradient_norm);
}

TEST(Run, ARestartAtAnotherSizeGoesOnFromTheSameSample) {
  // Step 1 of two ranks sees samples 2 and 3, and so do these two evaluations on one rank.
  const Report report = expect_pass(
      {.dp = 2, .program = "train: 1, save: a, train: 1, restart: {dp: 1}, evaluate: 2"});
  EXPECT_DOUBLE_EQ(report.evaluations.at(0).loss + report.evaluations.at(1).loss,
                   2 * report.steps.at(1).loss);
}

TEST(Run, TheSchedulesAreDeepSpeeds) {
  const auto rates = [](const std::string& schedule) {
    const std::string config =
        "optimizer: {type: SGD, params: {lr: 0.1}}, scheduler: {type: " + schedule + "}}";
    return column(expect_pass({.dp = 1, .config = config, .program = "train: 7"}),
                  &StepSummary::learning_rate);
  };
  const auto are = [](const std::vector<double>& expected) {
    return Pointwise(DoubleNear(1e-7), expected);
  };
  EXPECT_THAT(rates("WarmupLR, params: {warmup_num_steps: 4"),
              are({0, 0, 0.05, 0.0792481, 0.1, 0.1, 0.1}));
  EXPECT_THAT(rates("WarmupDecayLR, params: {warmup_num_steps: 2, total_num_steps: 4, warmup_type: "
                    "linear, warmup_min_lr: 0.01, warmup_max_lr: 0.05"),
              are({0.01, 0.01, 0.03, 0.05, 0.03, 0.01, 0.01}));
  EXPECT_THAT(rates("WarmupCosineLR, params: {warmup_num_steps: 1, total_num_steps: 5, "
                    "warmup_min_ratio: 0.5, cos_min_ratio: 0.2"),
              are({0, 0.05, 0.1, 0.08, 0.04, 0.02, 0.02}));
}

TEST(Run, TheLossScaleFollowsDeepSpeedsRule) {
  const auto run = [](const std::string& settings) {
    return expect_pass(
        {.config = "scheduler: {type: WarmupLR}, fp16: {enabled: true, " + settings + "}",
         .program = "train: 6"});
  };
  const auto scales = [&](const std::string& settings) {
    return column(run(settings), &StepSummary::loss_scale);
  };
  EXPECT_THAT(scales("initial_scale_power: 2, loss_scale_window: 2"),
              ElementsAre(4, 4, 4, 8, 8, 16));
  EXPECT_THAT(scales("loss_scale: 3, loss_scale_window: 2"), testing::Each(3));
  const Report falling = run_scenario(
      ScenarioText{.config = "scheduler: {type: WarmupLR}, "
                             "fp16: {enabled: true, initial_scale_power: 27, hysteresis: 3}",
                   .program = "train: 6"}
          .parse());
  EXPECT_EQ(falling.verdict(), Verdict::inconclusive);
  EXPECT_THAT(column(falling, &StepSummary::loss_scale),
              ElementsAre(0x1p27, 0x1p27, 0x1p27, 0x1p26, 0x1p25, 0x1p24));
  EXPECT_THAT(column(falling, &StepSummary::skipped), testing::Each(true));
  EXPECT_THAT(column(falling, &StepSummary::learning_rate), testing::Each(0));
  EXPECT_THAT(falling.notes, ElementsAre(testing::HasSubstr("no update was checked")));
}

TEST(Run, QuantizedGradientsSaveTrafficWithAShortLastNodeToo) {
  const auto run = [](const char* enabled) {
    return expect_pass({.dp = 19,
                        .zero = concat("zero_quantized_gradients: ", enabled),
                        .layers = "{name: a, params: {w: [19, 512]}}",
                        .program = "train: 1"});
  };
  const Report plain = run("false");
  const Report quantized = run("true");
  constexpr int64_t shards_that_cross = int64_t{19} * 2;
  EXPECT_EQ(plain.traffic.cross_node_bytes - quantized.traffic.cross_node_bytes,
            shards_that_cross * (512 * 4 - (256 + 2 * 4)));
  EXPECT_NEAR(quantized.steps.at(0).gradient_norm / plain.steps.at(0).gradient_norm, 1, 0.02);
}

TEST(Scenario, ARunThatCannotFitSaysWhatWould) {
  const Scenario scenario =
      ScenarioText{.dp = 1024, .layers = "{name: a, params: {w: [1000, 1000]}}"}.parse();
  const auto error = [&](double bytes) {
    return message_of<formats::InputError>([&] { require_fit(scenario, 2, bytes); });
  };
  EXPECT_THAT(error(4e9),
              testing::AllOf(testing::StartsWith("s.yaml:2: at dp 1024 this run needs about"),
                             testing::HasSubstr("would fit with --dp")));
  EXPECT_THAT(error(1e6), testing::HasSubstr("smaller model"));
  EXPECT_NO_THROW(require_fit(scenario, 2, 64e9));
}

}  // namespace
}  // namespace shardsim::harness
