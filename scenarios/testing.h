// Helpers for tests only.
#pragma once

#include <string>

#include "scenarios/scenario.h"
#include "support/formats/document.h"
#include "support/testing.h"
#include "support/text.h"

namespace shardsim::scenarios {

// A scenario with one top-level key on each line, so that a test states only what it is about.
struct ScenarioText {
  int dp = 4;  // Line 2, with the next.
  int ranks_per_node = 8;
  std::string config;  // Line 3, with the next.
  std::string zero = "stage3_param_persistence_threshold: 0";
  // Line 4, with the next. Without layers, the model is a causal_lm.
  std::string layers = "{name: a, params: {w: [3, 5], b: []}}, {name: b, params: {w: [9]}}";
  std::string model;
  std::string program = "train: 2";  // Line 5.
  std::string more;                  // Line 6.

  std::string yaml() const {
    return concat("format: 1\ntopology: {dp: ", dp, ", ranks_per_node: ", ranks_per_node,
                  "}\nconfig: {zero_optimization: {", zero, "}, ", config, "}\nmodel: {kind: ",
                  layers.empty() ? "causal_lm" : "probe, layers: [" + layers + "]", ", ", model,
                  "}\nprogram: [", program, "]\n", more);
  }

  Scenario parse(const Overrides& overrides = {}) const {
    return parse_scenario(formats::parse_yaml(yaml(), "s.yaml"), overrides);
  }
};

inline ScenarioText small_llama(const std::string& program, const std::string& config = "") {
  return {.config = config,
          .layers = "",
          .model =
              "config: {model_type: llama, vocab_size: 11, hidden_size: 4, intermediate_size: 6, "
              "num_hidden_layers: 1, num_attention_heads: 2, initializer_range: 0.3}",
          .program = program};
}

}  // namespace shardsim::scenarios
