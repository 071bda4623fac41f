// The ways to make a model smaller while its parameters meet the same edges of sharding.
#pragma once

#include <bitset>
#include <nlohmann/json.hpp>

#include "planning/full_size_job.h"
#include "scenarios/models/lora_config.h"

namespace shardsim::planning {

// Every rank may hold all of the padded model, so a run costs its size times dp.
inline int64_t affordable_numel(int dp) {
  constexpr int64_t on_all_ranks = 140'000'000;
  return std::min<int64_t>(on_all_ranks / dp, 1'000'000);
}

using Edges = std::bitset<6>;

inline Edges edges_of(const FullSizeJob& job, int64_t numel) {
  const engine::Layout layout = job.layout_of(numel);
  const std::array met{
      numel < job.dp(),
      layout.padding_numel() > 0,
      layout.empty_shards() > 0,
      layout.empty_secondary_shards() > 0,
      (layout.hpz - 1) * layout.secondary_numel() > numel,  // One starts past the end.
      job.quantizes_weights() && layout.shard_numel() % 8 != 0};
  Edges edges;
  for (size_t i = 0; i < met.size(); ++i) edges[i] = met[i];
  return edges;
}

// The model's adapters, as `add_lora` takes them. Null if it has none.
inline nlohmann::ordered_json seeded_lora(const models::CausalLmSpec& model) {
  if (!model.lora) return nullptr;
  auto lora = nlohmann::ordered_json::parse(model.lora->json);
  // A file may name a method that only stored values make irrelevant.
  if (model.lora->init == models::LoraConfig::Init::random) lora["init_lora_weights"] = false;
  return lora;
}

struct SmallModel {
  struct Counterpart {
    const models::ParameterSpec* full = nullptr;
    int64_t numel = 0;
  };

  nlohmann::ordered_json model;  // As a scenario has it.
  nlohmann::ordered_json lora;   // For `add_lora`, or null.
  std::vector<Counterpart> parameters;
  std::string description;
};

// Of a native model: the same modules, in fewer and narrower layers.
SmallModel shrink_language_model(const FullSizeJob& job);

// Of any other: a probe with one parameter for each role.
SmallModel shrink_to_probe(const FullSizeJob& job);

}  // namespace shardsim::planning
