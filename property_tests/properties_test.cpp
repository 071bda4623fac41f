#include "engine/checkpoint.h"
#include "engine/checkpoint/checksum.h"
#include "engine/layout.h"
#include "kernels/kernels.h"
#include "property_tests/draw.h"
#include "property_tests/generator.h"
#include "property_tests/shrinker.h"
#include "property_tests/testing.h"
#include "sim/disk.h"
#include "support/formats/document.h"
#include "support/formats/file.h"
#include "support/formats/safetensors.h"

namespace shardsim::fuzz {
namespace {

// Of a case that is cheap, valid, and has no faults.
Json quiet_scenario() {
  Json scenario = *rc::gen::suchThat(any_scenario(), [](const Json& drawn) {
    return drawn.contains("topology") && drawn["topology"].value("dp", 0) <= 16;
  });
  scenario.erase("faults");
  scenario.erase("expect");
  try {
    parse(scenario);
  } catch (const formats::InputError&) {
    RC_DISCARD("a simplification made it invalid");
  }
  return scenario;
}

std::string digest_of(const Json& scenario, const harness::EngineOptions& options = {}) {
  const scenarios::Scenario parsed = parse(scenario);
  const TemporaryFolder out;
  const harness::Report report =
      harness::run_scenario(parsed, *harness::make_engine_executor(parsed, options),
                            {.jobs = options.jobs, .out = out.path()});
  if (!report.results.findings.empty()) RC_FAIL(report.results.findings[0].message);
  return report.digest;
}

// The same scenario with all that must not change its result drawn anew: hpZ, caching, buckets,
// recomputation and sharded initialisation.
rc::Gen<Json> equivalent_of(const Json& scenario) {
  return rc::gen::noShrink(rc::gen::exec([scenario] {
    Json other = scenario;
    Draft draft{.dp = scenario["topology"]["dp"], .sizes = {1, 7, 30}};
    Json& zero = other["config"]["zero_optimization"];
    zero["zero_hpz_partition_size"] = one_in(3) ? 1 : draw_hpz(draft.dp);
    draw_caching(draft, zero);
    other["model"]["recompute"] = one_in(2);
    other["model"]["sharded_init"] = one_in(2);
    return other;
  }));
}

TEST(Property, ShardsTileEveryTensor) {
  expect_holds(500, [] {
    const auto hpz = static_cast<int>(between(1, 32));
    const int ranks = hpz * static_cast<int>(between(1, 128));
    const engine::Layout layout{between(0, int64_t{1} << between(0, 40)), ranks, hpz};
    int64_t primary_end = 0;
    int64_t secondary_end = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      if (rank % hpz == 0) secondary_end = 0;
      const engine::Slice primary = layout.primary(rank);
      const engine::Slice secondary = layout.secondary(rank);
      RC_ASSERT(primary.offset == primary_end && primary.numel >= 0 &&
                primary.numel <= layout.shard_numel());
      RC_ASSERT(secondary.offset == secondary_end && secondary.numel >= 0 &&
                secondary.numel <= layout.secondary_numel());
      primary_end += primary.numel;
      secondary_end += secondary.numel;
      if (rank % hpz == hpz - 1) RC_ASSERT(secondary_end == layout.numel);
    }
    RC_ASSERT(primary_end == layout.numel);
  });
}

TEST(Property, QuantizationErrsByHalfAStepOrByOneWhereItClips) {
  expect_holds(300, [] {
    const kernels::Quantizer quantizer =
        one_of<kernels::Quantizer>({{8, 256, 128}, {4, 256, 7}, {4, 6, 8}});
    Random random(between(0, 1 << 30));
    const double scale = std::exp2(between(-100, 100));
    std::vector<float> values(between(1, 700));
    for (float& value : values) value = static_cast<float>(scale * std::pow(random.normal(), 3));
    const int64_t numel = std::ssize(values);
    std::vector<std::byte> bytes(quantizer.encoded_bytes(numel));
    const Elements wire(bytes.data(), std::ssize(bytes), DType::byte);
    std::vector<float> decoded(numel);
    kernels::cpu().quantize({{{values, 0, numel}}}, {wire}, 1, quantizer);
    kernels::cpu().dequantize(std::array{kernels::Wire<ConstElements>{wire}},
                              {{{decoded, 0, numel}}}, quantizer);

    for (int64_t begin = 0; begin < numel; begin += quantizer.block_numel) {
      const int64_t end = std::min(begin + quantizer.block_numel, numel);
      double largest = 0;
      for (int64_t i = begin; i < end; ++i) {
        largest = std::max<double>(largest, std::abs(values[i]));
      }
      const double step = largest / quantizer.peak;
      for (int64_t i = begin; i < end; ++i) {
        const bool clips = values[i] > ((1 << (quantizer.bits - 1)) - 1) * step;
        RC_ASSERT(std::abs(decoded[i] - values[i]) <=
                  (clips ? step : step / 2) + 0x1p-21 * largest + 0x1p-120);
      }
    }
  });
}

TEST(Property, CachingRecomputationPoisonAndScheduleNeverChangeAResult) {
  expect_holds(200, [] {
    const Json scenario = quiet_scenario();
    RC_ASSERT(digest_of(scenario) ==
              digest_of(*equivalent_of(scenario), {.jobs = 3, .other_poison = true}));
  });
}

TEST(Property, ReshardingRoundTrips) {
  expect_holds(100, [] {
    Json scenario = quiet_scenario();
    const int dp = scenario["topology"]["dp"];
    const auto restart_at = [&](int64_t size) {
      scenario["program"].push_back({{"save", "x"}});
      scenario["program"].push_back({{"restart", {{"dp", size}}}});
    };
    const auto digest_after_a_step = [&] {
      Json so_far = scenario;
      so_far["program"].push_back({{"train", 1}});
      return digest_of(so_far);
    };
    restart_at(dp);
    const std::string expected = digest_after_a_step();
    restart_at(between(1, 20));
    restart_at(dp);
    RC_ASSERT(digest_after_a_step() == expected);
  });
}

std::string garbled(std::string bytes) {
  for (int64_t edits = between(1, 4); edits > 0; --edits) {
    const int64_t at = between(0, std::ssize(bytes));
    const std::string piece = one_of<std::string>(
        {"", std::string(1, static_cast<char>(between(0, 255))), "-1", "99999999999999999999",
         "1e9", "null", "[", "{}", "\"", "&a *a", bytes.substr(between(0, at), 20)});
    bytes.replace(at, one_in(20) ? bytes.size() : between(0, 6), piece);
  }
  return bytes;
}

// Anything but the reader's own error fails the property, or ends the process.
template <typename Error, typename Read>
void expect_only_refusals(int cases, const Read& read) {
  int refusals = 0;
  expect_holds(cases, [&] {
    try {
      read();
    } catch (const Error&) {
      ++refusals;
    }
  });
  EXPECT_GT(refusals, 0);
}

TEST(Property, NoBytesCrashTheScenarioReader) {
  expect_only_refusals<formats::InputError>(1500, [] {
    const Json scenario = *rc::gen::noShrink(any_scenario());
    scenarios::parse_scenario(
        one_in(2) ? formats::parse_yaml(garbled(formats::format_yaml(scenario)), "the case")
                  : formats::parse_json(garbled(scenario.dump()), {"the case", 1}));
  });
}

TEST(Property, NoBytesCrashTheSafetensorsReader) {
  const std::vector<formats::TensorEntry> entries{
      {"a", {2, 3}, DType::bf16}, {"b", {}}, {"c", {0, 8}}};
  const std::string whole = formats::encode_header(entries) + std::string(16, '\1');
  const TemporaryFolder folder;
  expect_only_refusals<formats::InputError>(2000, [&] {
    for (const auto& tensor : formats::list_safetensors(folder.write("t", garbled(whole)))) {
      formats::read_floats(tensor);
    }
  });
}

TEST(Property, NoBytesCrashTheManifestReader) {
  const std::string whole = formats::read_text("engine/checkpoint/format_1/manifest.json", 1 << 20);
  expect_only_refusals<CheckpointError>(2000, [&] {
    std::string text = garbled(whole);
    // Mostly with a checksum that fits, or nothing behind that would be tried.
    if (const size_t key = text.rfind("\"checksum\""); key != std::string::npos && !one_in(5)) {
      text.resize(key);
      text += "\"checksum\": \"" + engine::checksum_of(text) + "\"\n}\n";
    }
    sim::Disk disk;
    disk.create("a/manifest.json")->append(std::as_bytes(std::span(text)));
    read_checkpoint_metadata(disk, "a");
  });
}

TEST(Shrinker, DoesNotTurnABrokenLeafIntoAMissingOne) {
  const Json scenario = formats::to_json(formats::parse_yaml(R"(
    {format: 1, topology: {dp: 8}, program: [train: 2], model: {kind: probe, layers: [
      {name: a, leaf: true, layers: [{name: b, params: {w: [4]}, when: {ranks: [5]}}]}]}})",
                                                             "s"));
  const auto ignoring_leaves = [](Json each) {
    for (Json& layer : each["model"]["layers"]) layer.erase("leaf");
    return run_trial(each, /*twice=*/false);
  };
  const Failure shrunk =
      shrink({scenario, ignoring_leaves(scenario)}, ignoring_leaves, std::chrono::hours(1));
  EXPECT_EQ(shrunk.trial.check, "collectives");
  EXPECT_EQ(shrunk.scenario["topology"]["dp"], 2);
  EXPECT_EQ(run_trial(shrunk.scenario, /*twice=*/false).verdict, harness::Verdict::pass);
}

TEST(Shrinker, KeepsTheCauseAndLeavesNothingElse) {
  const Json scenario = formats::to_json(formats::parse_yaml(R"(
    {format: 1, seed: 9, topology: {dp: 48, ranks_per_node: 4},
     config: {bf16: {enabled: true}, zero_optimization: {zero_hpz_partition_size: 16}},
     model: {kind: probe, layers: [{name: a, params: {w: [7, 9], v: []}},
                                   {name: b, layers: [{name: c, params: {w: [40]}, when: {ranks: [37]}}]}]},
     program: [train: 2, save: a, restart: {dp: 40}, export: m]})",
                                                             "s"));
  const auto run = [](const Json& each) { return run_trial(each, /*twice=*/false); };
  const Failure shrunk = shrink({scenario, run(scenario)}, run, std::chrono::hours(1));
  EXPECT_TRUE(shrunk.is_minimal);
  EXPECT_EQ(formats::format_yaml(shrunk.scenario), R"(format: 1
topology: {dp: 2}
model: {kind: probe, layers: [{name: c, params: {w: []}, when: {ranks: [0]}}]}
program: [{train: 1}]
)");
}

}  // namespace
}  // namespace shardsim::fuzz
