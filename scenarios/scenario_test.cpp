#include "scenarios/testing.h"

namespace shardsim::scenarios {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

std::string error_of(const ScenarioText& text, const Overrides& overrides = {}) {
  return message_of<formats::InputError>([&] { text.parse(overrides); });
}

TEST(Scenario, DefaultsAreDeepSpeeds) {
  const Scenario scenario = ScenarioText{.zero = ""}.parse();
  EXPECT_EQ(scenario.job.topology.ranks_per_node, 8);
  EXPECT_EQ(scenario.job.config.max_gradient_norm, 1);
  EXPECT_EQ(scenario.job.config.optimizer.kind, OptimizerKind::adamw);
  EXPECT_EQ(scenario.job.config.optimizer.weight_decay, 0);
  EXPECT_EQ(scenario.job.config.zero.persistent_parameter_numel, 100'000);
  EXPECT_EQ(scenario.job.batch(0, 0).rows.at(0).size(), 8);
}

TEST(Scenario, AdamDecaysLikeAdamWUnlessToldOtherwise) {
  const auto kind = [](const char* config) {
    return ScenarioText{.config = config}.parse().job.config.optimizer.kind;
  };
  EXPECT_EQ(kind("optimizer: {type: adam}"), OptimizerKind::adamw);
  EXPECT_EQ(kind("optimizer: {type: Adam, params: {adam_w_mode: false}}"), OptimizerKind::adam);
}

TEST(Scenario, TwoBatchSettingsGiveTheThird) {
  const auto batch = [](const char* config) {
    const Scenario scenario = ScenarioText{.config = config}.parse();
    return std::vector<int64_t>{scenario.job.micro_batch_size,
                                scenario.job.config.accumulation_steps};
  };
  EXPECT_THAT(batch("train_batch_size: 24"), ElementsAre(6, 1));
  EXPECT_THAT(batch("train_batch_size: 24, gradient_accumulation_steps: 2"), ElementsAre(3, 2));
  EXPECT_THAT(batch("train_batch_size: 24, train_micro_batch_size_per_gpu: 2"), ElementsAre(2, 3));
  EXPECT_THAT(error_of({.config = "train_batch_size: 6"}), HasSubstr("a multiple of 4"));
}

TEST(Scenario, ANewDpTakesHpzAndNamedRanksAlong) {
  const ScenarioText text{.dp = 64,
                          .zero = "zero_hpz_partition_size: 16",
                          .layers = "{name: a, params: {w: []}, when: {ranks: [37]}}"};
  const Scenario scenario = text.parse({.dp = 12});
  EXPECT_EQ(scenario.job.config.zero.hpz, 4);
  EXPECT_EQ(std::get<models::ProbeSpec>(scenario.job.model).layers[0].when.ranks,
            std::vector<int64_t>{1});
  EXPECT_EQ(error_of(text, {.dp = 12, .hpz = 8}), "s.yaml:2: --hpz 8 does not divide dp 12");
  EXPECT_THAT(error_of({.zero = "zero_hpz_partition_size: 3"}, {.dp = 4}),
              HasSubstr("must divide dp 4"));
}

TEST(Scenario, RowsFollowTheCursor) {
  const TemporaryFolder folder;
  std::string lines;
  for (int i = 0; i < 23; ++i) lines += concat("{\"input_ids\": [", i, "]}\r\n\r\n");
  Scenario scenario =
      ScenarioText{.config = "gradient_accumulation_steps: 2, train_micro_batch_size_per_gpu: 2",
                   .more = concat("data: {tokens: ", folder.write("t", lines), "}")}
          .parse();
  // 16 + (1 * 4 + 3) * 2 is 30, which wraps to 7.
  scenario.job.advance(1);
  EXPECT_THAT(scenario.job.batch(1, 3).rows, ElementsAre(ElementsAre(7), ElementsAre(8)));
}

TEST(Scenario, BadInputGetsItsLineAndCause) {
  const std::vector<std::pair<ScenarioText, std::string>> cases{
      {{.dp = 16385}, "2: 'dp' must be an integer from 1 to 16384, found 16385"},
      {{.zero = "zero_hpz_partition_size: 3"},
       "3: 'zero_hpz_partition_size' (hpZ) must divide dp 4"},
      {{.zero = "stage: 4"}, "3: 'stage' must be an integer from 0 to 3"},
      {{.zero = "reduce_bucket: 2"},
       "3: unknown key 'reduce_bucket'; did you mean 'reduce_bucket_size'?"},
      {{.config = "zero_hpz_partition_size: 2"}, "3: unknown key 'zero_hpz_partition_size'"},
      {{.config = "gradient_cliping: 0"}, "3: unknown key 'gradient_cliping'"},
      {{.config = "optimizer: {type: SGD, params: {nesterov: true}}"},
       "3: momentum must be above 0"},
      {{.config = "amp: {enabled: true}"}, "3: 'amp' is not supported"},
      {{.config = "bf16: {enabled: true}, fp16: {enabled: true}"},
       "3: 'fp16' and 'bf16' cannot both"},
      {{.config = "fp16: {enabled: true, histeresis: 1}"}, "3: unknown key 'histeresis'"},
      {{.config = "communication_data_type: int8"}, "3: 'communication_data_type' must be one of"},
      {{.config = "scheduler: {type: OneCycle}"}, "3: 'type' must be one of"},
      {{.config = "scheduler: {type: WarmupLR, params: {total_num_steps: 9}}"},
       "3: unknown key 'total_num_steps'"},
      {{.layers =
            "{name: a, params: {w: []}, dtype: bf16}, {name: b, params: {w: a.w}, dtype: fp16}"},
       "4: 'b.w' is tied to a parameter that is bf16"},
      {{.program = "restart: {}"}, "5: a restart needs a 'save' before it"},
      {{.program = "save: a, restart: {from: b}"},
       "5: 'from' must be the tag of an earlier 'save'"},
      {{.program = "save: a, restart: {dp: 6, hpz: 4}"}, "5: 'hpz' must be a divisor of dp 6"},
      {{.program = "save: a, restart: {dp: 2}, edit: {parameter: a.w, fill: 1, rank: 3}"},
       "5: 'rank' must be a rank from 0 to 1"},
      {{.config = "fp16: {enabled: true}", .program = "edit: {parameter: a.w, fill: 1e5}"},
       "5: 'a.w' is fp16, which cannot hold 100000"},
      {{.program = "freeze: [a.x]"}, "5: the model has no parameter or module 'a.x'"},
      {{.program = "add_lora: {}"}, "5: 'add_lora' needs a causal_lm"},
      {{.layers = "{name: a, params: {w: [-1]}}"}, "4: 'w' must be an integer of at least 0"},
      {{.layers = "{name: a, params: {w: a.v, v: a.w}}"}, "4: these ties form a circle"},
      {{.layers = "{name: a, params: {w: []}, reads: [a.x]}"},
       "4: 'reads' must be a parameter's full name, such as 'a.w'"},
      {{.layers = "{name: a, params: {w: []}}, {name: a}"}, "4: the name 'a' is taken"},

      {{.program = "export: ../up"}, "5: 'export' must be a folder's name"},
      {{.more = "sead: 1"}, "6: unknown key 'sead'; did you mean 'seed'?"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(error_of(text), StartsWith("s.yaml:" + message));
  }
}

TEST(Scenario, SettingsThatAreNotModelledAreNamed) {
  EXPECT_THAT((ScenarioText{.config = "steps_per_print: 1, gradient_clipping: auto",
                            .zero = "overlap_comm: true"}
                   .parse()
                   .notes),
              ElementsAre(HasSubstr("\"auto\" was read as gradient_clipping 1.0"),
                          HasSubstr("steps_per_print, overlap_comm")));
}

TEST(Scenario, ARankThatDoesNotExistIsNoted) {
  EXPECT_THAT(
      ScenarioText{.layers = "{name: a, params: {w: []}, when: {ranks: [3, 4]}}"}.parse().notes,
      ElementsAre("line 4 names rank 4, which dp 4 does not have"));
}

}  // namespace
}  // namespace shardsim::scenarios
