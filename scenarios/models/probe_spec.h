#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scenarios/models/batch.h"
#include "scenarios/models/parameter_spec.h"
#include "support/formats/value.h"

namespace shardsim::models {

// Holds where every list that is given has a match.
struct Condition {
  std::optional<std::vector<int64_t>> steps;
  std::optional<std::vector<int64_t>> micro_batches;
  std::optional<std::vector<int64_t>> ranks;
  formats::Location location;

  bool holds(const Batch& batch) const;
};

// Parameters are given by their position in ProbeSpec::parameters.
struct ProbeLayer {
  std::string name;
  std::vector<std::pair<std::string, int>> params;
  std::vector<int> reads;
  std::vector<ProbeLayer> layers;
  int repeat = 1;
  Condition when;
  bool leaf = false;
  bool extras = false;  // More inputs and outputs, which change no value.
};

struct ProbeSpec {
  std::vector<ParameterSpec> parameters;
  std::vector<ProbeLayer> layers;
};

// `dtype` is for the layers that state none.
ProbeSpec parse_probe(const formats::Value& layers, DType dtype);

// A row's "start" or "target": a number in [-1, 1) that depends on all its tokens.
double probe_number(std::span<const int64_t> row, std::string_view purpose);
std::vector<float> probe_numbers(const Batch& batch, std::string_view purpose);

// Visits each layer before its children.
template <typename Layers, typename Visit>
void for_each_layer(Layers& layers, const Visit& visit) {
  for (auto& layer : layers) {
    visit(layer);
    for_each_layer(layer.layers, visit);
  }
}

}  // namespace shardsim::models
