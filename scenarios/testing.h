// Helpers for tests only.
#pragma once

#include <string>

#include "formats/document.h"
#include "scenarios/scenario.h"
#include "support/testing.h"
#include "support/text.h"

namespace shardsim::scenarios {

// A scenario with one top-level key on each line, so that a test states only what it is about.
struct ScenarioText {
  int dp = 4;          // Line 2.
  std::string config;  // Line 3, with the next.
  std::string zero = "stage3_param_persistence_threshold: 0";
  std::string layers =
      "{name: a, params: {w: [3, 5], b: []}}, {name: b, params: {w: [9]}}";  // Line 4.
  std::string program = "train: 2";                                          // Line 5.
  std::string more;                                                          // Line 6.

  std::string yaml() const {
    return concat("format: 1\ntopology: {dp: ", dp, "}\nconfig: {zero_optimization: {", zero, "}, ",
                  config, "}\nmodel: {kind: probe, layers: [", layers, "]}\nprogram: [", program,
                  "]\n", more);
  }

  Scenario parse(const Overrides& overrides = {}) const {
    return parse_scenario(formats::parse_yaml(yaml(), "s.yaml"), overrides);
  }
};

}  // namespace shardsim::scenarios
