// Every fault's promise, at every point; and that the check of it can fail.
#include "harness/targets/engine/testing.h"
#include "property_tests/sweep.h"

namespace shardsim::harness {
namespace {

using sim::FaultKind;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

// It saves over a checkpoint, saves another, and restarts at another size.
ScenarioText train_save_restart(const std::string& zero = "zero_hpz_partition_size: 2") {
  return {
      .dp = 4,
      .ranks_per_node = 3,
      .zero = "param_persistence_threshold: 0, " + zero,
      .layers = "{name: a, params: {w: [5]}}, {name: b, params: {w: []}}",
      .program = "save: a, train: 1, save: a, freeze: [b], save: b, restart: {dp: 2}, train: 1"};
}

ScenarioText with_faults(const std::string& faults, ScenarioText text = train_save_restart()) {
  text.more = "faults: [" + faults + "]";
  return text;
}

void expect_promise_everywhere(const ScenarioText& text, const FaultKind& kind,
                               const std::vector<int>& ranks) {
  const Sweep::Result result = Sweep(text.parse(), kind, ranks, 2).run(2, [](const auto&) {});
  for (const Sweep::Miss& miss : result.misses) {
    FAIL() << scenarios::format_fault(miss.fault) << ": " << miss.finding.message;
  }
  EXPECT_EQ(name_of(result.verdict()), "pass");
  if (kind.promise == sim::Promise::stop) {
    EXPECT_EQ(result.stops, result.points);
  }
}

class EveryFault : public testing::TestWithParam<size_t> {};

TEST_P(EveryFault, KeepsItsPromiseAtEveryPoint) {
  const FaultKind& kind = sim::fault_kinds()[GetParam()];
  expect_promise_everywhere(train_save_restart(), kind, {0, 3});
  if (kind.needs_disk()) return;
  ScenarioText quantized = train_save_restart(
      "zero_quantized_weights: true, zero_quantized_gradients: true, reduce_bucket_size: 1");
  quantized.program = "train: 2, edit: {parameter: a.w, fill: 1}, export: m";
  quantized.model = "recompute: true";
  expect_promise_everywhere(quantized, kind, {1});
}

INSTANTIATE_TEST_SUITE_P(Sweep, EveryFault, testing::Range(size_t{0}, sim::fault_kinds().size()),
                         [](const auto& kind) {
                           return std::string(sim::fault_kinds()[kind.param].name);
                         });

std::vector<int> blamed_for(const std::string& faults, const ScenarioText& text) {
  return run_scenario(with_faults(faults, text).parse()).results.findings.at(0).ranks;
}

TEST(Faults, ASkippedCollectiveIsBlamedOnItsRankAlsoInAGroupOfTwo) {
  EXPECT_THAT(blamed_for("{kind: skip_collective, rank: 9, at: all_to_all}",
                         {.dp = 10, .ranks_per_node = 8, .zero = "zero_quantized_gradients: true"}),
              ElementsAre(9));
  EXPECT_THAT(
      blamed_for("{kind: skip_collective, rank: 2, at: backward}",
                 train_save_restart("zero_hpz_partition_size: 2, stage3_max_reuse_distance: 0")),
      ElementsAre(2));
  // With two ranks in all, nothing says which of them is right.
  EXPECT_THAT(blamed_for("{kind: skip_collective, rank: 0, at: reduce_scatter}", {.dp = 2}),
              ElementsAre(0, 1));
}

TEST(Faults, ASilentOneThatAStopHidesIsNoPass) {
  const Report report =
      run_scenario(with_faults("{kind: skip_collective, rank: 1, at: reduce_scatter}, "
                               "{kind: crash, rank: 1, at: optimizer}",
                               {})
                       .parse());
  EXPECT_EQ(name_of(report.verdict()), "inconclusive");
}

TEST(Faults, AFindingForAnotherRankMissesTheFault) {
  Report report = run_scenario(with_faults("{kind: bit_flip, rank: 1}", {}).parse());
  EXPECT_EQ(report.missed_fault(), "");
  report.results.findings.at(0).ranks = {2};
  EXPECT_THAT(report.missed_fault(), StartsWith("the bit_flip was blamed on rank 2"));
}

TEST(Faults, AStepWithoutAPhaseMeansTheStepAndNotTheSaveBeforeIt) {
  for (const char* fault : {"{kind: crash, step: 1}", "{kind: crash, step: 1, at: all_gather}"}) {
    const Report report = expect_pass(
        with_faults(fault, {.zero = "param_persistence_threshold: 0",
                            .program = "train: 1, save: a, train: 1, restart: {}, train: 1"}));
    EXPECT_EQ(report.stops.size(), 1);
    EXPECT_EQ(report.steps.size(), 2);
  }
}

TEST(Faults, AStopSkipsToTheNextRestart) {
  const ScenarioText text{.program = "train: 1, save: a, train: 2, save: b, restart: {}, train: 2"};
  const Report report =
      expect_pass(with_faults("{kind: hang, rank: 2, step: 2, at: backward}", text));
  ASSERT_EQ(report.stops.size(), 1);
  EXPECT_EQ(report.stops[0].step, 2);
  EXPECT_THAT(report.stops[0].ranks, ElementsAre(2));
  EXPECT_EQ(report.stops[0].cause, "hang");
  EXPECT_THAT(report.stops[0].message, StartsWith("rank 2 did not answer within 600 s"));
  const auto is_step = [](int step) { return testing::Field(&Step::step, step); };
  EXPECT_THAT(report.steps, ElementsAre(is_step(0), is_step(1), is_step(1), is_step(2)));
}

TEST(Faults, WithoutATagTheLastWholeCheckpointIsUsed) {
  const auto run = [](const std::string& restart, const std::string& fault) {
    return expect_pass(with_faults(
        fault,
        {.program = "train: 1, save: a, train: 1, save: b, restart: {" + restart + "}, train: 1"}));
  };
  for (const char* fault : {"{kind: corrupt_file, rank: 1, step: 2, at: save}",
                            "{kind: missing_file, rank: 1, at: load}"}) {
    const Report fallen_back = run("", fault);
    EXPECT_EQ(fallen_back.steps.back().step, 1);
    EXPECT_THAT(fallen_back.stops.at(0).message, HasSubstr(": b/"));
    EXPECT_EQ(run("from: b", fault).steps.size(), 2);
  }
  // A disk that fails is no reason to give up a whole checkpoint.
  EXPECT_EQ(run("", "{kind: io_error, at: load}").steps.size(), 2);
}

TEST(Faults, ALoadThatIsDueToBeRefusedMayNameEitherCause) {
  for (const char* first : {"disk_full", "corrupt_file", "missing_file"}) {
    for (const char* second : {"io_error", "out_of_memory", "crash", "hang", "power_loss"}) {
      const Report report = expect_pass(with_faults(
          concat("{kind: ", first, ", at: save}, {kind: ", second, ", rank: 1, at: load}"),
          {.program = "save: a, restart: {from: a}"}));
      EXPECT_EQ(report.stops.back().cause, second);
    }
  }
}

// Only a crash between the manifest's rename and the folder's sync leaves one that can be undone.
TEST(Faults, ALaterPowerLossMayUndoASaveThatNoRankSawFinish) {
  for (const char* earlier : {"", "save: a, ", "save: b, "}) {
    const ScenarioText text{
        .dp = 1,
        .layers = "{name: a, params: {w: []}}",
        .program = concat(earlier, "train: 1, save: a, restart: {}, restart: {}, train: 1")};
    const auto resumes = [&](const std::string& faults, int seed) {
      Scenario scenario = with_faults(faults, text).parse();
      scenario.job.seed = seed;
      const Report report = run_scenario(scenario);
      for (const Finding& it : report.results.findings) ADD_FAILURE() << faults << it.message;
      return report.steps.back().step == 1;
    };
    int undone = 0;
    for (int call = 0; call < 40; ++call) {
      const std::string crash = concat("{kind: crash, step: 1, at: ", call, "}");
      if (!resumes(crash, 0)) continue;
      for (int seed = 0; seed < 4; ++seed) {
        if (!resumes(crash + ", {kind: power_loss, at: load}", seed)) ++undone;
      }
    }
    EXPECT_GT(undone, 0) << earlier;
  }
}

TEST(Faults, ASpoiledGradientSkipsOneStepInAnyType) {
  for (const char* config :
       {"", "bf16: {enabled: true}", "fp16: {enabled: true, initial_scale_power: 4}"}) {
    const Report report = expect_pass(with_faults("{kind: nonfinite_gradient, rank: 3, step: 1}",
                                                  {.config = config, .program = "train: 3"}));
    EXPECT_THAT(report.steps, ElementsAre(testing::Field(&Step::skipped, false),
                                          testing::Field(&Step::skipped, true),
                                          testing::Field(&Step::skipped, false)));
  }
}

TEST(Faults, OneFlippedBitOnOneOf2048RanksIsReported) {
  const ScenarioText text{.dp = 2048,
                          .ranks_per_node = 16,
                          .config = "bf16: {enabled: true}",
                          .zero = "zero_hpz_partition_size: 16"};
  const Report report =
      run_scenario(with_faults("{kind: bit_flip, rank: 1337, step: 1, at: backward}", text).parse(),
                   {.jobs = 2});
  ASSERT_EQ(report.results.findings.size(), 1);
  const Finding& finding = report.results.findings[0];
  EXPECT_EQ(finding.check, "weights");
  EXPECT_EQ(finding.step, 1);
  EXPECT_THAT(finding.ranks, ElementsAre(1337));
  EXPECT_EQ(finding.parameter, "b.w");
}

TEST(Faults, OneThatNeverFiresIsAnError) {
  const auto error_of = [](const std::string& faults, const std::string& more = "") {
    return message_of<formats::InputError>([&] {
      ScenarioText text = with_faults(faults, {});
      text.more += more;
      const Scenario scenario = text.parse();
      require_fired(scenario.faults, run_scenario(scenario));
    });
  };
  EXPECT_THAT(error_of("{kind: crash, step: 2}"),
              StartsWith("s.yaml:6: the fault {kind: crash, rank: 0, step: 2} never fired"));
  EXPECT_THAT(error_of("{kind: disk_full, at: backward}"), HasSubstr("never fired"));
  EXPECT_THAT(error_of("{kind: bit_flip}, {kind: crash, step: 9}", "\nexpect: {finding: weights}"),
              HasSubstr("never fired"));
  EXPECT_THAT(error_of("{kind: crash, rank: 4}"),
              HasSubstr("'rank' must be an integer from 0 to 3"));
  EXPECT_THAT(error_of("{kind: crash, at: allgather}"), HasSubstr("'at' must be one of"));
}

// The engine's storage, with one of its two kinds of sync left out.
class CarelessStorage final : public Storage {
 public:
  using Path = std::filesystem::path;

  CarelessStorage(Storage& real, bool syncs_files) : real_(real), syncs_files_(syncs_files) {}

  std::unique_ptr<WritableFile> create(const Path& path) override {
    return syncs_files_ ? real_.create(path) : std::make_unique<Unsynced>(real_.create(path));
  }
  std::unique_ptr<ReadableFile> open(const Path& path) override { return real_.open(path); }
  std::vector<std::string> list(const Path& folder) override { return real_.list(folder); }
  void rename(const Path& from, const Path& to) override { real_.rename(from, to); }
  void remove(const Path& path) override { real_.remove(path); }
  void sync_folder(const Path& folder) override {
    if (!syncs_files_) real_.sync_folder(folder);
  }

 private:
  struct Unsynced final : WritableFile {
    explicit Unsynced(std::unique_ptr<WritableFile> real) : real(std::move(real)) {}
    void append(std::span<const std::byte> bytes) override { real->append(bytes); }
    void sync() override {}

    std::unique_ptr<WritableFile> real;
  };

  Storage& real_;
  bool syncs_files_;
};

TEST(Recovery, SeesACheckpointThatAMissingSyncLost) {
  for (const bool syncs_files : {false, true}) {
    const Scenario scenario =
        with_faults("{kind: power_loss, at: forward}", {.dp = 8, .program = "save: a, train: 1"})
            .parse();
    std::vector<std::optional<CarelessStorage>> storages(8);
    const auto wrap = [&](Platform platform) {
      platform.storage =
          &storages[platform.communicator.rank()].emplace(*platform.storage, syncs_files);
      return platform;
    };
    const Report report =
        run_scenario(scenario, *make_engine_executor(scenario, {.wrap = wrap}), {});
    EXPECT_EQ(report.results.findings.at(0).check, "recovery");
    EXPECT_THAT(report.results.findings[0].message,
                StartsWith("'a' was saved whole, and should load"));
  }
}

TEST(Recovery, ADueRefusalExcusesOnlyItself) {
  const Observation observed{
      .activity = Activity::load,
      .ranks = {{.error = "a/manifest.json: No such file"},
                {.error = "b/manifest.json: No such file"},
                {.error = "a/manifest.json: ends early"},
                {}},
      .fired = {{.fault = {.kind = &named(sim::fault_kinds(), "io_error"), .rank = 3}}}};
  const Results results = judge("recovery", ScenarioText().parse().job, observed, {.tag = "a"});
  EXPECT_THAT(results.findings.at(0).ranks, ElementsAre(1, 2, 3));
}

TEST(Recovery, SeesARankThatDoesNotNameTheCulpritOrGoesOn) {
  const Scenario scenario = ScenarioText().parse();
  Observation observed{
      .ranks = {{.error = "rank 12 crashed"}, {.error = "gone"}, {}, {.error = "rank 1 crashed"}},
      .fired = {{.fault = {.kind = &named(sim::fault_kinds(), "crash"), .rank = 1}}}};
  EXPECT_THAT(judge("recovery", scenario.job, observed).findings.at(0).ranks, ElementsAre(0, 2));
  observed.activity = Activity::step;
  observed.fired[0].fault.kind = &named(sim::fault_kinds(), "nonfinite_gradient");
  EXPECT_THAT(judge("recovery", scenario.job, observed).findings.at(0).message,
              HasSubstr("was not skipped"));
}

}  // namespace
}  // namespace shardsim::harness
