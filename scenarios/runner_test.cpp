// Runs that must pass, and what must not change their results.
#include "scenarios/runner.h"

#include "scenarios/testing.h"
#include "support/random.h"

namespace shardsim::scenarios {
namespace {

Report expect_pass(const ScenarioText& text, int jobs = 2) {
  const TemporaryFolder out;
  Report report = run_scenario(text.parse(), {.jobs = jobs, .out = out.path()});
  for (const Finding& finding : report.ledger.findings) {
    ADD_FAILURE() << name_of(finding.check) << ", " << finding.parameter << ": " << finding.message
                  << "\n"
                  << text.yaml();
  }
  return report;
}

// Small scenarios that mix every kind of parameter, layer and setting.
class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  ScenarioText scenario() {
    dp_ = 1 + static_cast<int>(random_.below(12));
    ScenarioText text{
        .dp = dp_,
        .layers = "{name: base, params: {w: [3]}, frozen: " + pick({"true", "false"}) + "}"};
    text.layers += ", " + layers("", 0, false);
    text.program = "train: 2, evaluate: 2, train: 2, export: m, train: 1";
    text.config = "gradient_accumulation_steps: " + pick({"1", "2", "3"});
    text.config += ", train_micro_batch_size_per_gpu: " + pick({"1", "3"});
    text.config += ", gradient_clipping: " + pick({"0", "0.01", "1"});
    text.config +=
        ", optimizer: {type: " +
        pick({"AdamW, params: {", "Adam, params: {adam_w_mode: false, betas: [0.5, 0.9], ",
              "SGD, params: {", "SGD, params: {momentum: 0.9, dampening: 0.3, ",
              "SGD, params: {momentum: 0.5, nesterov: true, "});
    text.config += "lr: " + pick({"1e-4", "0.3"});
    text.config += ", weight_decay: " + pick({"0", "0.1"}) + "}}";
    return text;
  }

  std::string zero() {
    int64_t hpz = 1 + random_.below(dp_);
    while (dp_ % hpz != 0) --hpz;
    std::string text = concat("zero_hpz_partition_size: ", hpz);
    for (const char* key :
         {"reduce_bucket_size", "prefetch_bucket_size", "param_persistence_threshold",
          "model_persistence_threshold", "max_live_parameters", "max_reuse_distance"}) {
      text += concat(", ", key, ": ", pick({"0", "1", "7", "30", "1e9"}));
    }
    return text;
  }

 private:
  std::string pick(const std::vector<std::string>& choices) {
    return choices[random_.below(std::ssize(choices))];
  }
  bool sometimes() { return random_.below(4) == 0; }

  std::string params(const std::string& path) {
    std::vector<std::string> list;
    for (int64_t i = random_.below(3); i > 0; --i) {
      const std::string shape =
          pick({"[]", "[0, 8]", "[1]", concat("[", dp_ + 1, "]"), "[5, 7]", "[2, 1, 3]"});
      list.push_back(concat("p", i, ": ", sometimes() ? pick(names_) : shape));
      names_.push_back(concat(path, ".p", i));
    }
    return join(list);
  }

  std::string layers(const std::string& prefix, int depth, bool in_leaf) {
    std::vector<std::string> list;
    for (int64_t i = 1 + random_.below(3); i > 0; --i) {
      const std::string path = concat(prefix, "l", i);
      std::string layer = concat("{name: l", i, ", params: {", params(path), "}");
      const bool leaf = sometimes();
      if (leaf) layer += ", leaf: true";
      if (sometimes()) layer += ", frozen: true";
      if (sometimes()) layer += ", repeat: 2";
      if (sometimes()) layer += ", reads: [" + pick(names_) + "]";
      if (in_leaf && !sometimes()) {
        layer += concat(", when: {ranks: [", random_.below(dp_), "]}");
      } else if (sometimes()) {
        layer += ", when: {" +
                 pick({"steps: [0]", "steps: [2, 4]", "micro_batches: [1]", "steps: []"}) + "}";
      }
      if (depth < 2 && (leaf || sometimes()))
        layer += ", layers: [" + layers(path + ".", depth + 1, in_leaf || leaf) + "]";
      list.push_back(layer + "}");
    }
    return join(list);
  }

  Random random_;
  int dp_ = 1;
  std::vector<std::string> names_{"base.w"};
};

class GeneratedScenarios : public testing::TestWithParam<int> {};

TEST_P(GeneratedScenarios, PassWithOneDigestUnderAnyZeroSettingsAndSchedule) {
  constexpr int cases = 40;
  for (int i = 0; i < cases && !HasFailure(); ++i) {
    Generator generator(GetParam() * cases + i);
    ScenarioText text = generator.scenario();
    text.zero = generator.zero();
    const std::string digest = expect_pass(text, 1).digest;
    text.zero = generator.zero();
    EXPECT_EQ(expect_pass(text, 3).digest, digest) << text.yaml();
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, GeneratedScenarios, testing::Range(0, 4));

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

}  // namespace
}  // namespace shardsim::scenarios
