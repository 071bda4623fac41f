#include "models/model_spec.h"

#include <algorithm>
#include <cmath>

#include "formats/document.h"
#include "models/hugging_face.h"
#include "support/random.h"
#include "support/text.h"

namespace shardsim::models {
namespace {

using formats::Value;

CausalLmSpec parse_language_model(const Value& model) {
  const Value* path = model.find("path");
  const Value* config = model.find("config");
  if ((path == nullptr) == (config == nullptr)) {
    model.fail("a causal_lm takes exactly one of 'path' and 'config'");
  }
  if (config != nullptr && config->is_map())
    return parse_causal_lm(*config, /*written_by_hand=*/true);

  const std::filesystem::path place = (path != nullptr ? path : config)->existing_path();
  const bool is_folder = std::filesystem::is_directory(place);
  if (path != nullptr && !is_folder) path->fail_expecting("a Hugging Face model folder");
  CausalLmSpec spec =
      parse_causal_lm(formats::read_document(is_folder ? place / config_file : place),
                      /*written_by_hand=*/false);
  spec.source_folder = is_folder ? place : place.parent_path();
  if (path != nullptr) spec.stored = locate_weights(place, spec.parameters);
  return spec;
}

std::vector<float> read_finite(const formats::StoredTensor& tensor) {
  std::vector<float> values = formats::read_floats(tensor);
  const auto bad =
      std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
  if (bad != values.end()) {
    throw formats::InputError({tensor.file}, concat("element ", bad - values.begin(), " of '",
                                                    tensor.name, "' is ", *bad));
  }
  return values;
}

// What a probe's layers compute with, counting each call.
double elements_used(const ProbeSpec& spec, const std::vector<ProbeLayer>& layers) {
  constexpr double per_use = 1000;  // The graph's nodes, as so many elements.
  double total = 0;
  for (const ProbeLayer& layer : layers) {
    double once = elements_used(spec, layer.layers);
    const auto count = [&](int id) {
      once += per_use + static_cast<double>(spec.parameters[id].numel());
    };
    for (const auto& [name, id] : layer.params) count(id);
    std::ranges::for_each(layer.reads, count);
    total += layer.repeat * once;
  }
  return total;
}

}  // namespace

ModelSpec parse_model(const Value& model) {
  model.allow_only({"kind", "layers", "path", "config", "sharded_init", "recompute"});
  for (const std::string_view key : {"sharded_init", "recompute"}) {
    const Value* option = model.find(key);
    if (option != nullptr && option->boolean()) option->fail_unsupported();
  }
  const bool is_probe = model.at("kind").one_of({"probe", "causal_lm"}) == 0;
  for (const std::string_view key : {"layers", "path", "config"}) {
    const Value* given = model.find(key);
    if (given != nullptr && is_probe != (key == "layers")) {
      given->fail(concat("a ", model.at("kind").text(), " takes no '", key, "'"));
    }
  }
  if (is_probe) return parse_probe(model.at("layers"));
  return parse_language_model(model);
}

const std::vector<ParameterSpec>& parameters_of(const ModelSpec& spec) {
  return std::visit([](const auto& kind) -> const auto& { return kind.parameters; }, spec);
}

int64_t vocabulary_of(const ModelSpec& spec) {
  const auto* lm = std::get_if<CausalLmSpec>(&spec);
  return lm != nullptr ? lm->vocabulary : int64_t{1} << 31;
}

std::string config_json_of(const ModelSpec& spec) {
  const auto* lm = std::get_if<CausalLmSpec>(&spec);
  return lm != nullptr ? lm->config_json : "{\"model_type\": \"probe\"}\n";
}

double activation_bytes(const ModelSpec& spec, int64_t tokens) {
  if (const auto* probe = std::get_if<ProbeSpec>(&spec)) {
    return 2 * sizeof(float) * elements_used(*probe, probe->layers);
  }
  const auto& lm = std::get<CausalLmSpec>(spec);
  const int64_t per_layer = 6 * lm.hidden + 6 * lm.heads * lm.head_dim + 4 * lm.intermediate;
  const int64_t mask = std::ranges::count(lm.windows, 0) == std::ssize(lm.windows) ? 0 : tokens;
  const int64_t per_token = std::ssize(lm.windows) * (per_layer + mask) + 3 * lm.vocabulary;
  return sizeof(float) * static_cast<double>(tokens) * static_cast<double>(per_token);
}

Weights initial_weights(const ModelSpec& spec, uint64_t seed) {
  const auto* lm = std::get_if<CausalLmSpec>(&spec);
  Weights weights;
  if (lm != nullptr && !lm->stored.empty()) {
    std::ranges::transform(lm->stored, std::back_inserter(weights), read_finite);
    return weights;
  }
  for (const ParameterSpec& parameter : parameters_of(spec)) {
    using Fill = ParameterSpec::Fill;
    auto& values = weights.emplace_back(parameter.numel(), parameter.fill == Fill::ones ? 1 : 0);
    if (parameter.fill != Fill::random) continue;
    Random random = Random(seed).fork("weights").fork(parameter.name);
    for (float& value : values) {
      value = static_cast<float>(lm != nullptr ? lm->initializer_range * random.normal()
                                               : random.uniform() - 0.5);
    }
  }
  if (lm != nullptr && lm->padding_token) {
    std::fill_n(weights[0].begin() + *lm->padding_token * lm->hidden, lm->hidden, 0);
  }
  return weights;
}

}  // namespace shardsim::models
