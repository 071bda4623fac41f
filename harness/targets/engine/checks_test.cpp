// Each check must fail on a run that is really wrong: the engine is given a platform that
// misbehaves, or other settings than the ones that it is judged by.

#include <cmath>
#include <cstring>
#include <map>
#include <new>

#include "harness/targets/engine/testing.h"
#include "sim/disk.h"

namespace shardsim::harness {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Passes everything through to the simulator, except for what a test sets.
class Saboteur final : public Communicator, public Memory {
 public:
  std::function<void(const Collective&)> before_start = [](const Collective&) {};
  std::function<void(const Collective&)> after_wait = [](const Collective&) {};
  std::string_view never_waits_for = "nothing";
  std::optional<MemoryKind> leaks;
  std::optional<MemoryKind> runs_out_of;

  Platform wrap(const Platform& platform) {
    real_.emplace(platform);
    return {*this, *this, platform.observer, platform.storage};
  }

  int rank() const override { return real_->communicator.rank(); }
  Topology topology() const override { return real_->communicator.topology(); }
  void set_timeout(Seconds timeout) override { real_->communicator.set_timeout(timeout); }
  void abort() noexcept override { real_->communicator.abort(); }

  Ticket start(const Collective& collective) override {
    before_start(collective);
    const Ticket ticket = real_->communicator.start(collective);
    started_[ticket] = collective;
    return ticket;
  }

  void wait(Ticket ticket) override {
    if (started_[ticket].purpose == never_waits_for) return;
    real_->communicator.wait(ticket);
    after_wait(started_[ticket]);
  }

  void* allocate(int64_t size_bytes, MemoryKind kind) override {
    if (kind == runs_out_of) throw std::bad_alloc();
    if (kind == leaks) real_->memory.allocate(size_bytes, kind);
    return real_->memory.allocate(size_bytes, kind);
  }
  void free(void* block) noexcept override { real_->memory.free(block); }

 private:
  std::optional<Platform> real_;
  std::map<Ticket, Collective> started_;
};

float* output_of(const Collective& collective) {
  return static_cast<float*>(collective.output);
}

float* input_of(const Collective& collective) {
  return static_cast<float*>(const_cast<void*>(collective.input));
}

class Checks : public testing::Test {
 protected:
  // Runs `actual` with rank 1 sabotaged, and judges it as `claimed`.
  Finding first_finding(std::string_view check, const ScenarioText& claimed,
                        const ScenarioText& actual) {
    const Scenario run = actual.parse();
    const auto wrap = [&](const Platform& platform) {
      return platform.communicator.rank() == 1 ? saboteur.wrap(platform) : platform;
    };
    const Report report =
        run_scenario(claimed.parse(), *make_engine_executor(run, {.jobs = 2, .wrap = wrap}),
                     {.jobs = 2, .out = out.path()});
    EXPECT_EQ(report.verdict(), Verdict::fail);
    const Finding& finding = report.results.findings.at(0);
    EXPECT_EQ(finding.check, check) << finding.message;
    return finding;
  }

  Finding first_finding(std::string_view check, const ScenarioText& text = {}) {
    return first_finding(check, text, text);
  }

  void spoil(std::string_view purpose, const std::function<void(float&)>& change) {
    saboteur.after_wait = [=](const Collective& collective) {
      if (collective.purpose == purpose) change(*output_of(collective));
    };
  }

  Saboteur saboteur;
  TemporaryFolder out;
};

void flip_last_bit(float& value) {
  value = std::nextafter(value, 9.0F);
}

TEST_F(Checks, WeightsSeesTheLastBitOfOneGatheredElement) {
  spoil("secondary shards", flip_last_bit);
  const Finding finding = first_finding("weights", {.zero = "zero_hpz_partition_size: 2"});
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_EQ(finding.parameter, "a.w");
  EXPECT_THAT(finding.message, HasSubstr("secondary shards of ranks 0-1"));
}

TEST_F(Checks, WeightsSeesAFailedInitialBroadcast) {
  saboteur.after_wait = [](const Collective& collective) { output_of(collective)[5] = 0; };
  EXPECT_THAT(first_finding("weights").message, HasSubstr("element 5 of the initial weight"));
}

TEST_F(Checks, GradientsSeesAnErrorOfOnePartInTenThousand) {
  spoil("gradients", [](float& value) { value *= 1.0001F; });
  EXPECT_THAT(first_finding("gradients").ranks, ElementsAre(1));
}

TEST_F(Checks, GradientsNeverPassesNaN) {
  spoil("gradients", [](float& value) { value = std::nanf(""); });
  EXPECT_THAT(first_finding("gradients").message, HasSubstr("is nan"));
}

TEST_F(Checks, GradientsSeesOneRankOf2048Missing) {
  saboteur.before_start = [](const Collective& collective) {
    if (collective.purpose == "gradients") {
      std::fill_n(output_of(collective) - collective.count,
                  collective.count * collective.group.size, 0);
    }
  };
  EXPECT_EQ(first_finding("gradients", {.dp = 2048}).step, 0);
}

TEST_F(Checks, GradientsSeesAWrongNorm) {
  saboteur.after_wait = [](const Collective& collective) {
    if (collective.dtype == DType::f64) *static_cast<double*>(collective.output) *= 1.001;
  };
  EXPECT_THAT(first_finding("gradients").message, HasSubstr("the gradient norm is"));
}

TEST_F(Checks, GradientsSeesALayerThatRanInTheWrongStep) {
  const ScenarioText always{.layers = "{name: a, params: {w: [4]}}"};
  const ScenarioText once{.layers = "{name: a, params: {w: [4]}, when: {steps: [0]}}"};
  EXPECT_EQ(first_finding("gradients", once, always).step, 1);
}

TEST_F(Checks, UpdateSeesEachSettingBeingSlightlyOff) {
  const auto with = [](const std::string& type, const std::string& params) {
    return ScenarioText{.config = concat("optimizer: {type: ", type, ", params: {", params, "}}")};
  };
  first_finding("update", with("AdamW", "lr: 1e-3"), with("AdamW", "lr: 1.001e-3"));
  first_finding("update", with("AdamW", "weight_decay: 0.01"), with("AdamW", ""));
  first_finding("update", with("AdamW", "betas: [0.9, 0.999]"),
                with("AdamW", "betas: [0.9, 0.9991]"));
  first_finding("update", with("AdamW", "eps: 1e-8"), with("AdamW", "eps: 1e-5"));
  first_finding("update", with("Adam", "weight_decay: 0.1"),
                with("Adam", "weight_decay: 0.1, adam_w_mode: false"));
  first_finding("update", {.config = "gradient_clipping: 0.01"},
                {.config = "gradient_clipping: 0.01001"});
  EXPECT_EQ(
      first_finding("update", with("SGD", "momentum: 0.9"), with("SGD", "momentum: 0.901")).step,
      1);
}

TEST_F(Checks, CollectivesNamesTheRankAndTheLayerThatDiffer) {
  const auto expect_blame = [&](int dp, const std::string& when, const std::string& zero,
                                int culprit) {
    const std::string odd = "{name: odd, params: {w: [4]}, when: {" + when + "}}";
    const std::string twin = "{name: twin, params: {w: [4]}}";
    for (const std::string& layers : {concat(odd, ", ", twin), concat(twin, ", ", odd)}) {
      const ScenarioText text{.dp = dp, .zero = zero, .layers = layers, .program = "train: 3"};
      const Finding finding = first_finding("collectives", text);
      EXPECT_THAT(finding.ranks, ElementsAre(culprit)) << text.yaml();
      EXPECT_EQ(finding.parameter, "odd.w") << text.yaml();
    }
  };
  for (const char* zero : {"", "param_persistence_threshold: 0",
                           "param_persistence_threshold: 0, zero_hpz_partition_size: 2"}) {
    expect_blame(2, "ranks: [1]", zero, 1);
    expect_blame(2, "ranks: [0]", zero, 0);
    expect_blame(8, "ranks: [1]", zero, 1);
    expect_blame(8, "ranks: [1], steps: [2]", zero, 1);
    expect_blame(4, "ranks: [0, 2, 3]", zero, 1);
  }
}

TEST_F(Checks, CollectivesSeesADifferenceThatTheCacheHides) {
  const std::string layers =
      "{name: a, params: {w: [4]}}, {name: odd, params: {w: [4]}, frozen: true, when: {ranks: "
      "[1]}}";
  for (const char* program : {"train: 1", "evaluate: 1"}) {
    const Finding finding =
        first_finding("collectives", {.zero = "", .layers = layers, .program = program});
    EXPECT_THAT(finding.ranks, ElementsAre(1));
    EXPECT_EQ(finding.parameter, "odd.w");
  }
}

TEST_F(Checks, ARunThatLeavesTheRangeOfFp32IsInconclusive) {
  for (const char* optimizer :
       {"SGD, params: {lr: 1e30}", "SGD, params: {lr: 1e38, weight_decay: 1e9}",
        "Adam, params: {adam_w_mode: false, weight_decay: 1e20}"}) {
    const ScenarioText text{.config = concat("optimizer: {type: ", optimizer, "}"),
                            .more = "expect: {finding: gradients}"};
    const Report report = run_scenario(text.parse());
    EXPECT_EQ(report.verdict(), Verdict::inconclusive) << optimizer;
    EXPECT_THAT(report.notes, ElementsAre(HasSubstr("could not be checked")));
  }
}

TEST_F(Checks, BuffersSeesAMissingWait) {
  saboteur.never_waits_for = "weights";
  const Finding finding = first_finding("buffers");
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_THAT(finding.message, HasSubstr("before the wait for all_gather of weights"));
}

TEST_F(Checks, MemorySeesALeak) {
  saboteur.leaks = MemoryKind::gathered;
  const Finding finding = first_finding("memory");
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_THAT(finding.message, HasSubstr("bytes of gathered parameters"));
}

TEST_F(Checks, MemorySeesABrokenBudget) {
  const Finding finding = first_finding(
      "memory", {.zero = "param_persistence_threshold: 0, max_live_parameters: 15"}, {});
  EXPECT_THAT(finding.message, HasSubstr("had 16 elements gathered"));
}

// DoRA's magnitude is declared after its two matrices, but its module is their parent.
TEST_F(Checks, MemoryKnowsWhichParametersPersist) {
  ScenarioText text =
      small_llama("add_lora: {r: 2, use_dora: true, target_modules: [gate_proj]}, train: 1");
  for (int total = 0; total < 40; ++total) {
    text.zero = concat("max_live_parameters: 0, param_persistence_threshold: 12, ",
                       "model_persistence_threshold: ", total);
    expect_pass(text);
  }
}

TEST_F(Checks, ExportSeesAWrongValue) {
  // Rank 0 writes the export, from what rank 1 sends.
  saboteur.before_start = [](const Collective& collective) {
    if (collective.purpose == "shards") flip_last_bit(*input_of(collective));
  };
  EXPECT_THAT(first_finding("export", {.program = "export: m"}).message,
              HasSubstr("element 4 of the exported weight"));
}

TEST_F(Checks, ExportSeesAWrongShape) {
  run_scenario(
      ScenarioText{.layers = "{name: a, params: {w: [1]}}", .program = "export: m"}.parse(),
      {.out = out.path()});
  const Results results =
      judge("export", ScenarioText{.layers = "{name: a, params: {w: []}}"}.parse().job,
            {Activity::export_model}, {.folder = out.path() / "m"}, {{{0}}});
  EXPECT_THAT(results.findings.at(0).message, HasSubstr("'a.w' is [1]"));
}

TEST_F(Checks, ExportSeesAnAdapterThatLeavesOutAChangedWeight) {
  const Scenario scenario = small_llama("add_lora: {}, export: m").parse();
  run_scenario(scenario, {.out = out.path()});
  Timeline timeline(scenario.job);
  const models::Plan plan = timeline.plan(scenario.program[0]);
  timeline.follow(scenario.program[0], 1);
  const models::Weights base = models::initial_weights(scenario.job.model, 0);
  models::Weights live = plan.values();
  for (size_t p = 0; p < live.size(); ++p) {
    if (plan.origins[p].in_place) live[p] = base[plan.origins[p].from];
  }
  live.back()[3] += 1;
  const Results results =
      judge("export", timeline.job(), {Activity::export_model},
            {.earlier_model = scenario.job.model, .folder = out.path() / "m"}, {live});
  EXPECT_EQ(results.findings.at(0).parameter, "lm_head.weight");
}

// In blocks of 256, the quantizer's bound alone is wider than this mean.
TEST_F(Checks, GradientsSeesOneWrongCodeOfQgz) {
  saboteur.after_wait = [](const Collective& collective) {
    if (collective.purpose == "gradients across nodes") {
      *static_cast<std::byte*>(collective.output) ^= std::byte{1};
    }
  };
  const ScenarioText text{.dp = 64,
                          .zero = "zero_quantized_gradients: true",
                          .layers = "{name: a, params: {w: [64, 256]}}"};
  EXPECT_THAT(first_finding("gradients", text).message,
              HasSubstr("element 257 of the quantized gradient"));
}

TEST_F(Checks, WeightsSeesAWrongShape) {
  EXPECT_EQ(first_finding("weights", {.layers = "{name: a, params: {w: []}}"},
                          {.layers = "{name: a, params: {w: [1]}}"})
                .message,
            "it is trainable fp32 [1], expected trainable fp32 []");
}

TEST_F(Checks, WeightsSeesQuantizationThatIsMissingOrUnasked) {
  const ScenarioText quantized{.config = "bf16: {enabled: true}",
                               .zero = "zero_quantized_weights: true"};
  const ScenarioText exact{.config = quantized.config};
  first_finding("weights", quantized, exact);
  first_finding("weights", exact, quantized);
}

TEST_F(Checks, GradientsSeesANarrowerTypeThanWasAskedFor) {
  const auto with = [](const char* wire, const char* accumulator) {
    return ScenarioText{.config = concat("communication_data_type: ", wire,
                                         ", data_types: {grad_accum_dtype: ", accumulator, "}")};
  };
  first_finding("gradients", with("fp32", "fp32"), with("fp16", "fp32"));
  first_finding("gradients", with("fp16", "fp16"), with("fp16", "bf16"));
  first_finding("gradients", with("bf16", "bf16"), {.zero = "zero_quantized_gradients: true"});
}

// The headline run's first step, with every rank's gradients halved on their way. The norm would
// give that away too, so the finding must be about a parameter.
class HalvedGradients : public testing::TestWithParam<std::string> {};

TEST_P(HalvedGradients, FailAt2048Ranks) {
  Scenario scenario = scenarios::parse_scenario(
      formats::read_document("scenarios/examples/" + GetParam() + ".yaml"));
  const auto halve = [](const Collective& collective) {
    if (collective.purpose == "gradients") {
      const Elements mean(collective.output, collective.count, collective.dtype);
      for (int64_t i = 0; i < mean.numel; ++i) mean.set(i, mean.get(i) / 2);
    } else if (collective.purpose == "gradients across nodes") {
      // From half of the nodes nothing arrives.
      std::memset(collective.output, 0, collective.output_bytes() / 2);
    }
  };
  std::vector<Saboteur> saboteurs(scenario.job.dp());
  const auto wrap = [&](const Platform& platform) {
    Saboteur& saboteur = saboteurs[platform.communicator.rank()];
    saboteur.after_wait = halve;
    return saboteur.wrap(platform);
  };
  const Report report = run_scenario(
      scenario, *make_engine_executor(scenario, {.jobs = 2, .wrap = wrap}), {.jobs = 2});
  const Finding& finding = report.results.findings.at(0);
  EXPECT_EQ(finding.check, "gradients");
  EXPECT_EQ(finding.step, 0);
  EXPECT_THAT(finding.message, HasSubstr("21 parameters are wrong"));
}

INSTANTIATE_TEST_SUITE_P(Checks, HalvedGradients,
                         testing::Values("hpz_2048_bf16", "hpz_2048_zeropp"),
                         [](const auto& name) { return name.param; });

TEST_F(Checks, GradientsSeesAnOverflowThatIsHiddenOrInvented) {
  const ScenarioText calm{.config = "fp16: {enabled: true, loss_scale: 8}"};
  const ScenarioText overflowing{.config = "fp16: {enabled: true, initial_scale_power: 30}",
                                 .layers = "{name: a, params: {w: [4]}}"};
  const Scenario scenario = overflowing.parse();
  std::vector<Saboteur> saboteurs(scenario.job.dp());
  const auto wrap = [&](const Platform& platform) {
    Saboteur& each = saboteurs[platform.communicator.rank()];
    each.after_wait = [](const Collective& collective) {
      if (collective.purpose == "gradients") {
        std::memset(collective.output, 0, collective.output_bytes());
      }
    };
    return each.wrap(platform);
  };
  EXPECT_THAT(run_scenario(scenario, *make_engine_executor(scenario, {.wrap = wrap}), {})
                  .results.findings.at(0)
                  .message,
              HasSubstr("the reduced one is finite"));

  saboteur.after_wait = [](const Collective& collective) {
    if (collective.purpose == "gradients") {
      Elements(collective.output, 1, collective.dtype).set(0, INFINITY);
    }
  };
  EXPECT_THAT(first_finding("gradients", calm).message, HasSubstr("is inf"));
}

TEST_F(Checks, UpdateSeesAWrongScheduleOrLossScale) {
  const auto warming = [](int steps) {
    return ScenarioText{
        .config = concat("scheduler: {type: WarmupLR, params: {warmup_num_steps: ", steps, "}}"),
        .program = "train: 3"};
  };
  EXPECT_THAT(first_finding("update", warming(1000), warming(1001)).message,
              HasSubstr("the learning rate was"));
  const auto growing = [](int window) {
    return ScenarioText{
        .config = concat(
            "fp16: {enabled: true, initial_scale_power: 3, loss_scale_window: ", window, "}")};
  };
  EXPECT_THAT(first_finding("update", growing(1), growing(2)).message,
              HasSubstr("a loss scale of 8"));
}

TEST_F(Checks, SurgerySeesAnEditThatOneRankMissed) {
  spoil("edited values", [](float& first) { (&first)[4] = 0; });
  const Finding finding =
      first_finding("surgery", {.program = "train: 1, edit: {parameter: a.w, fill: 3}"});
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_EQ(finding.message, "element 4 of the changed weight is 0, expected 3");
}

TEST_F(Checks, SurgerySeesAMomentThatAResizeLost) {
  int gathers = 0;
  saboteur.before_start = [&](const Collective& collective) {
    if (collective.purpose == "shards" && ++gathers == 3) {
      std::fill_n(input_of(collective), collective.count, 0);
    }
  };
  EXPECT_THAT(first_finding("surgery", small_llama("train: 1, resize_embeddings: 13")).message,
              HasSubstr("kept second moment"));
}

TEST_F(Checks, SurgerySeesAMergeThatIsSlightlyOff) {
  saboteur.after_wait = [](const Collective& collective) {
    if (collective.purpose == "edited values") output_of(collective)[5] *= 1.0001F;
  };
  for (const char* dora : {"false", "true"}) {
    const ScenarioText text = small_llama(
        concat("add_lora: {init_lora_weights: false, use_dora: ", dora, "}, merge_lora: {}"));
    EXPECT_THAT(first_finding("surgery", text).message,
                HasSubstr("element 5 of the merged weight"));
  }
}

// Keeps an old checkpoint, while it claims to have written a new one.
class ForgetfulStorage final : public Storage {
 public:
  using Path = std::filesystem::path;

  std::unique_ptr<WritableFile> create(const Path& path) override { return disk_.create(path); }
  std::unique_ptr<ReadableFile> open(const Path& path) override { return disk_.open(path); }
  std::vector<std::string> list(const Path& folder) override { return disk_.list(folder); }
  void remove(const Path& /*path*/) override {}
  void sync_folder(const Path& folder) override { disk_.sync_folder(folder); }
  void rename(const Path& from, const Path& to) override {
    if (!std::exchange(has_renamed_, true)) disk_.rename(from, to);
  }

 private:
  sim::Disk disk_;
  bool has_renamed_ = false;
};

TEST_F(Checks, ResumeSeesAStaleCheckpoint) {
  const Scenario scenario =
      ScenarioText{.program = "save: a, train: 1, save: a, restart: {dp: 3}"}.parse();
  ForgetfulStorage storage;
  const auto wrap = [&](Platform platform) {
    platform.storage = &storage;
    return platform;
  };
  const Report report = run_scenario(scenario, *make_engine_executor(scenario, {.wrap = wrap}), {});
  ASSERT_EQ(report.results.findings.size(), 2);
  EXPECT_EQ(report.results.findings[0].check, "resume");
  EXPECT_THAT(report.results.findings[0].message, HasSubstr("element 0 of the restored weight"));
  EXPECT_THAT(report.results.findings[1].message, HasSubstr("rank 0 has 0 steps"));
}

TEST_F(Checks, ResumeSeesAStepThatDoesNotRepeatBitForBit) {
  int steps = 0;
  spoil("gradients", [&](float& value) {
    if (++steps == 2) flip_last_bit(value);
  });
  EXPECT_THAT(
      first_finding("resume", {.program = "save: a, train: 1, restart: {}, train: 1"}).message,
      HasSubstr("other bits"));
}

TEST_F(Checks, WeightsSeesABufferThatIsNotRank0s) {
  spoil("initial values", flip_last_bit);
  const Finding finding = first_finding(
      "weights",
      {.layers = "{name: a, params: {w: [0]}}", .model = "buffers: [{name: mean, shape: [3]}]"});
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_EQ(finding.parameter, "mean");
}

TEST_F(Checks, WeightsSeesWrongMastersThatAreReadInsideAStep) {
  spoil("shards", flip_last_bit);
  const Finding finding = first_finding("weights", {.more = "after_micro_batch: [read_masters]"});
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_THAT(finding.message, HasSubstr("inside a step, master_weights"));
}

TEST_F(Checks, TrafficSeesGradientsThatAreReducedOneByOne) {
  const std::string layers = "{name: a, params: {w: [9], v: [9], u: [9], t: [9]}}";
  EXPECT_THAT(first_finding("traffic", {.layers = layers},
                            {.zero = "stage3_param_persistence_threshold: 0, reduce_bucket_size: 1",
                             .layers = layers})
                  .message,
              HasSubstr("more messages in reductions"));
}

TEST_F(Checks, ErrorSeesARankThatThrows) {
  saboteur.runs_out_of = MemoryKind::gathered;
  const Finding finding = first_finding("error");
  EXPECT_THAT(finding.ranks, ElementsAre(1));
  EXPECT_THAT(finding.message, HasSubstr("bad_alloc"));
}

}  // namespace
}  // namespace shardsim::harness
