#include "scenarios/models/model_spec.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/formats/document.h"

#include "support/random.h"
#include "support/text.h"

namespace shardsim::models {
namespace {

using formats::Value;

CausalLmSpec parse_language_model(const Value& model, DType dtype) {
  const Value* path = model.find("path");
  const Value* config = model.find("config");
  if ((path == nullptr) == (config == nullptr)) {
    model.fail("a causal_lm takes exactly one of 'path' and 'config'");
  }
  if (config != nullptr && config->is_map()) {
    return parse_causal_lm(*config, dtype, /*written_by_hand=*/true);
  }

  const std::filesystem::path place = (path != nullptr ? path : config)->existing_path();
  const bool is_folder = std::filesystem::is_directory(place);
  if (path != nullptr && !is_folder) path->fail_expecting("a Hugging Face model folder");
  if (path != nullptr) return open_model_folder(place, dtype);
  CausalLmSpec spec =
      parse_causal_lm(formats::read_document(is_folder ? place / config_file : place), dtype,
                      /*written_by_hand=*/false);
  spec.source_folder = is_folder ? place : place.parent_path();
  return spec;
}

std::string config_json_of(const CausalLmSpec& lm) {
  auto json = nlohmann::ordered_json::parse(lm.config_json);
  json["vocab_size"] = lm.vocabulary;
  json["tie_word_embeddings"] = lm.tied();
  json["pad_token_id"] = nullptr;
  if (lm.padding_token) json["pad_token_id"] = *lm.padding_token;
  return formats::format_json(json);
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

ModelSpec parse_model(const Value& model, DType dtype) {
  model.allow_only(
      {"kind", "layers", "path", "config", "sharded_init", "recompute", "flat", "buffers"});
  const bool is_probe = model.at("kind").one_of({"probe", "causal_lm"}) == 0;
  for (const std::string_view key : {"layers", "path", "config"}) {
    const Value* given = model.find(key);
    if (given != nullptr && is_probe != (key == "layers")) {
      given->fail(concat("a ", model.at("kind").text(), " takes no '", key, "'"));
    }
  }
  if (is_probe) return parse_probe(model.at("layers"), dtype);
  return parse_language_model(model, dtype);
}

CausalLmSpec open_model_folder(const std::filesystem::path& folder, DType dtype) {
  CausalLmSpec spec = parse_causal_lm(formats::read_document(folder / config_file), dtype,
                                      /*written_by_hand=*/false);
  spec.source_folder = folder;
  spec.stored = locate_weights(folder, spec.parameters);
  return spec;
}

const std::vector<ParameterSpec>& parameters_of(const ModelSpec& spec) {
  return std::visit([](const auto& kind) -> const auto& { return kind.parameters; }, spec);
}

std::vector<ParameterSpec>& parameters_of(ModelSpec& spec) {
  return std::visit([](auto& kind) -> auto& { return kind.parameters; }, spec);
}

bool has_adapters(const ModelSpec& spec) {
  const auto* lm = std::get_if<CausalLmSpec>(&spec);
  return lm != nullptr && lm->lora;
}

int64_t vocabulary_of(const ModelSpec& spec) {
  const auto* lm = std::get_if<CausalLmSpec>(&spec);
  return lm != nullptr ? lm->vocabulary : int64_t{1} << 31;
}

FolderLayout model_layout(const ModelSpec& spec) {
  const auto* lm = std::get_if<CausalLmSpec>(&spec);
  FolderLayout layout{config_file,
                      lm != nullptr ? config_json_of(*lm) : "{\"model_type\": \"probe\"}\n",
                      weights_file};
  for (const ParameterSpec& parameter : parameters_of(spec)) {
    layout.tensors.push_back({parameter.name, static_cast<int>(layout.tensors.size())});
  }
  return layout;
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
    for (size_t i = 0; i < lm->stored.size(); ++i) {
      weights.push_back(read_weights(lm->stored[i], lm->parameters[i].dtype));
    }
    return weights;
  }
  for (const ParameterSpec& parameter : parameters_of(spec)) {
    using Fill = ParameterSpec::Fill;
    auto& values = weights.emplace_back(parameter.numel(), parameter.fill == Fill::ones ? 1 : 0);
    if (parameter.fill != Fill::random) continue;
    Random random = Random(seed).fork("weights").fork(parameter.name);
    for (float& value : values) {
      const double drawn =
          lm != nullptr ? lm->initializer_range * random.normal() : random.uniform() - 0.5;
      value = round_to(parameter.dtype, static_cast<float>(drawn));
    }
  }
  if (lm != nullptr && lm->padding_token) {
    std::fill_n(weights[0].begin() + *lm->padding_token * lm->hidden, lm->hidden, 0);
  }
  return weights;
}

}  // namespace shardsim::models
