#include "planning/estimate.h"
#include "property_tests/draw.h"
#include "property_tests/testing.h"
#include "support/formats/file.h"

namespace shardsim::fuzz {
namespace {

Json any_language_model() {
  const int64_t groups = between(1, 2);
  return {{"model_type", one_of({"llama", "mistral", "qwen2", "qwen3"})},
          {"vocab_size", between(3, 40)},
          {"hidden_size", 4 * between(1, 3)},
          {"intermediate_size", between(1, 70)},
          {"num_hidden_layers", between(1, 3)},
          {"num_attention_heads", groups * between(1, 2)},
          {"num_key_value_heads", groups},
          {"head_dim", 2 * between(1, 2)},
          {"tie_word_embeddings", one_in(2)}};
}

Json any_adapters() {
  Json lora{{"r", between(1, 3)}, {"use_dora", one_in(4)}};
  if (one_in(2))
    lora["target_modules"] =
        one_of<Json>({"all-linear", Json::array({"embed_tokens", "down_proj"})});
  if (one_in(3)) lora["modules_to_save"] = Json::array({one_of({"lm_head", "norm"})});
  return lora;
}

// The same job, as a plan takes it and as a scenario.
struct Twins {
  Twins() {
    Draft draft{.dp = static_cast<int>(between(1, 12)), .sizes = {4, 8, 16, 48, 96, 300}};
    if (draft.features.hpz) draft.hpz = draw_hpz(draft.dp);
    const Json config = draw_config(draft);
    const Json model = any_language_model();
    const Json lora = one_in(3) ? any_adapters() : Json();
    const bool recompute = one_in(3);
    const int ranks_per_node = one_of({1, 2, 3, 4, 8});
    scenario = {{"format", 1},
                {"topology", {{"dp", draft.dp}, {"ranks_per_node", ranks_per_node}}},
                {"config", config},
                {"model", {{"kind", "causal_lm"}, {"config", model}, {"recompute", recompute}}},
                {"data", {{"sequence_length", 2}}},
                {"program", lora.is_null() ? Json::array() : Json::array({{{"add_lora", lora}}})}};
    const TemporaryFolder folder;
    const auto file = [&](const char* name, const Json& json) {
      formats::write_text(folder.path() / name, json.dump());
      return json.is_null() ? "" : (folder.path() / name).string();
    };
    estimate = planning::estimate(planning::read_full_size_job(
        {file("ds.json", config), file("model.json", model), file("lora.json", lora), recompute},
        {.dp = draft.dp, .ranks_per_node = ranks_per_node}));
  }

  // The evaluation cuts the secondary shards that the last update dropped.
  harness::Report run(int steps) const {
    Json whole = scenario;
    whole["program"].push_back({{"train", steps}});
    whole["program"].push_back({{"evaluate", 1}});
    return harness::run_scenario(parse(whole));
  }

  Json scenario;
  planning::Estimate estimate;
};

// For each kind, the most that rank 0 held in the operations from the last step on.
sim::MemoryUsage steady_peaks(const harness::Report& report) {
  sim::MemoryUsage peaks;
  for (const harness::OperationLog& log : report.history.operations()) {
    if (log.step < report.steps.back().step) continue;
    for (const auto& [tick, usage] : log.memory) {
      for (size_t i = 0; i < usage.bytes_by_kind.size(); ++i) {
        if (log.name != "train" && i >= static_cast<size_t>(MemoryKind::gathered)) continue;
        peaks.bytes_by_kind[i] = std::max(peaks.bytes_by_kind[i], usage.bytes_by_kind[i]);
      }
    }
  }
  return peaks;
}

TEST(Property, APlanHasTheMemoryAndTrafficThatTheSimulatorMeasures) {
  expect_holds(150, [] {
    const Twins twins;
    RC_LOG() << formats::format_yaml(twins.scenario);
    const harness::Report before = twins.run(1);
    const harness::Report after = twins.run(2);
    RC_ASSERT(after.results.findings.empty());
    RC_PRE(after.results.undecided.empty() &&
           std::ranges::none_of(after.steps, &harness::Step::skipped));

    const auto& [memory, persistent_bytes, traffic, persistent, gets_gradient] = twins.estimate;
    RC_ASSERT(traffic.cross_node_bytes ==
              after.traffic.cross_node_bytes - before.traffic.cross_node_bytes);
    RC_ASSERT(traffic.in_node_bytes == after.traffic.in_node_bytes - before.traffic.in_node_bytes);
    const sim::MemoryUsage measured = steady_peaks(after);
    RC_ASSERT(memory[MemoryKind::shard] == measured[MemoryKind::shard]);
    RC_ASSERT(memory[MemoryKind::secondary_shard] == measured[MemoryKind::secondary_shard]);
    RC_ASSERT(memory[MemoryKind::gradient] == measured[MemoryKind::gradient]);
    RC_ASSERT(memory[MemoryKind::optimizer] == measured[MemoryKind::optimizer]);
    RC_ASSERT(memory[MemoryKind::gathered] == measured[MemoryKind::gathered]);
    RC_ASSERT(memory[MemoryKind::communication] >= measured[MemoryKind::communication]);
  });
}

}  // namespace
}  // namespace shardsim::fuzz
