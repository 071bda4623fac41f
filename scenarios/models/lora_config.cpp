#include "scenarios/models/lora_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::models {
namespace {

using formats::Names;
using formats::Value;

constexpr int64_t max_rank = 1 << 16;
constexpr size_t max_pattern_length = 2000;

Names modelled_keys() {
  return {"r",
          "lora_alpha",
          "lora_dropout",
          "target_modules",
          "exclude_modules",
          "modules_to_save",
          "bias",
          "lora_bias",
          "init_lora_weights",
          "use_rslora",
          "use_dora",
          "rank_pattern",
          "alpha_pattern",
          "layers_to_transform",
          "layers_pattern",
          "ensure_weight_tying"};
}

// These change the result unless they are unset.
Names unsupported_keys() {
  return {"layer_replication",
          "trainable_token_indices",
          "target_parameters",
          "use_qalora",
          "alora_invocation_tokens",
          "arrow_config",
          "megatron_config",
          "use_bdlora",
          "velora_config",
          "monteclora_config",
          "kasa_config"};
}

// PEFT itself overrides fan_in_fan_out for a linear layer or an embedding.
Names inert_keys() {
  return {"peft_type",     "peft_version",      "task_type",    "base_model_name_or_path",
          "revision",      "inference_mode",    "auto_mapping", "fan_in_fan_out",
          "megatron_core", "qalora_group_size", "loftq_config", "eva_config",
          "corda_config",  "runtime_config",    "astra_config", "lora_ga_config"};
}

bool is_set(const Value& value) {
  return value.as_boolean() != false && !formats::to_json(value).empty();
}

// Returns those that are set, and that no release we know has.
std::vector<std::string> check_keys(const Value& config, bool written_by_hand) {
  Names known;
  for (const Names& keys : {modelled_keys(), unsupported_keys(), inert_keys()}) {
    known.insert(known.end(), keys.begin(), keys.end());
  }
  if (written_by_hand) config.allow_only(known);
  if (const Value* type = config.find("peft_type")) type->one_of({"LORA"});
  if (const Value* task = config.find("task_type")) task->one_of({"CAUSAL_LM"});
  for (const std::string_view key : unsupported_keys()) {
    const Value* value = config.find(key);
    if (value != nullptr && is_set(*value)) value->fail_unsupported();
  }
  config.refuse_typos_of(known);
  std::vector<std::string> unknown;
  for (const Value& entry : config.entries()) {
    if (is_set(entry) && std::ranges::count(known, entry.key()) == 0)
      unknown.push_back(entry.key());
  }
  return unknown;
}

formats::Regex compile(const Value& where, const std::string& pattern) {
  if (pattern.size() > max_pattern_length) {
    where.fail(concat("a pattern may have ", max_pattern_length, " characters at most"));
  }
  try {
    return formats::Regex(pattern);
  } catch (const formats::RegexError& error) {
    where.fail(concat("'", pattern, "' is not a regular expression: ", error.what()));
  }
}

std::vector<std::string> texts_of(const Value& list) {
  std::vector<std::string> texts;
  for (const Value& item : list.items()) texts.push_back(item.text());
  return texts;
}

ModuleSelector parse_selector(const Value& value) {
  if (value.is_scalar()) return {.pattern = ModulePattern(value, value.text())};
  return {.endings = texts_of(value)};
}

template <typename Number, typename Read>
std::vector<std::pair<ModulePattern, Number>> parse_patterns(const Value* map, const Read& read) {
  std::vector<std::pair<ModulePattern, Number>> patterns;
  if (map == nullptr) return patterns;
  for (const Value& entry : map->entries()) {
    patterns.emplace_back(ModulePattern(entry, "(.*\\.)?(" + entry.key() + ")"), read(entry));
  }
  return patterns;
}

template <typename Number>
Number first_match(const std::vector<std::pair<ModulePattern, Number>>& patterns,
                   const std::string& path, Number fallback) {
  for (const auto& [pattern, number] : patterns) {
    if (pattern.matches(path)) return number;
  }
  return fallback;
}

bool is_from_peft_22_on(const Value& config) {
  static const formats::Regex version(R"((0\.(2[2-9]|[3-9][0-9])|[1-9][0-9]*)(\..*)?)");
  const Value* written = config.find("peft_version");
  return written != nullptr && version.matches(written->text());
}

void parse_targets(const Value& config, LoraConfig& lora) {
  const Value* targets = config.find("target_modules");
  lora.targets_location = (targets != nullptr ? *targets : config).location();
  lora.all_linear = targets != nullptr && targets->is("all-linear");
  lora.targets = targets != nullptr ? parse_selector(*targets)
                                    : ModuleSelector{.endings = {"q_proj", "v_proj"}};
  if (const Value* excluded = config.find("exclude_modules")) {
    lora.excluded = parse_selector(*excluded);
  }
  if (const Value* saved = config.find("modules_to_save")) lora.modules_to_save = texts_of(*saved);

  const Value* layers = config.find("layers_to_transform");
  if (layers == nullptr) return;
  if (lora.targets.pattern) {
    layers->fail("'layers_to_transform' needs 'target_modules' to be a list");
  }
  for (const Value& layer : layers->is_list() ? layers->items() : std::span(layers, 1)) {
    lora.layers.push_back(layer.integer(0));
  }
  if (const Value* pattern = config.find("layers_pattern")) {
    const auto names = pattern->is_list() ? texts_of(*pattern) : std::vector{pattern->text()};
    if (!names.empty() &&
        std::ranges::count(names, "layers") + std::ranges::count(names, "h") == 0) {
      pattern->fail_expecting("'layers', as these models call them");
    }
  }
}

}  // namespace

ModulePattern::ModulePattern(const Value& where, const std::string& pattern)
    : where_(where.location()), regex_(compile(where, pattern)) {}

bool ModulePattern::matches(const std::string& path) const {
  try {
    return regex_.matches(path);
  } catch (const formats::RegexError&) {
    throw formats::InputError(where_,
                              concat("the pattern backtracks without end on '", path,
                                     "', as it would in PEFT; avoid a repeated repetition"));
  }
}

bool ModuleSelector::selects(const std::string& path) const {
  if (pattern) return pattern->matches(path);
  return std::ranges::any_of(endings, [&](const std::string& ending) {
    return path == ending || path.ends_with("." + ending);
  });
}

int64_t LoraConfig::rank_of(const std::string& path) const {
  return first_match(rank_patterns, path, rank);
}

double LoraConfig::scaling_of(const std::string& path) const {
  const auto r = static_cast<double>(rank_of(path));
  return first_match(alpha_patterns, path, alpha) / (rank_stabilised ? std::sqrt(r) : r);
}

LoraConfig parse_lora_config(const Value& config, bool written_by_hand) {
  std::vector<std::string> unknown_keys = check_keys(config, written_by_hand);
  const auto flag = [&](std::string_view key) {
    const Value* value = config.find(key);
    return value != nullptr && value->boolean();
  };
  const auto read_rank = [](const Value& value) { return value.integer(1, max_rank); };
  const auto read_alpha = [](const Value& value) { return value.number(0, 1e9); };

  LoraConfig lora{
      .rank_patterns = parse_patterns<int64_t>(config.find("rank_pattern"), read_rank),
      .alpha_patterns = parse_patterns<double>(config.find("alpha_pattern"), read_alpha),
      .rank_stabilised = flag("use_rslora"),
      .decomposed = flag("use_dora"),
      .lora_bias = flag("lora_bias"),
      .saves_by_whole_names = is_from_peft_22_on(config),
      .ensure_weight_tying = flag("ensure_weight_tying"),
      .unknown_keys = std::move(unknown_keys)};
  if (const Value* rank = config.find("r")) lora.rank = read_rank(*rank);
  if (const Value* alpha = config.find("lora_alpha")) lora.alpha = read_alpha(*alpha);
  if (const Value* dropout = config.find("lora_dropout")) lora.dropout = dropout->number(0, 1);
  if (const Value* bias = config.find("bias")) {
    lora.bias = static_cast<LoraConfig::Bias>(bias->one_of({"none", "all", "lora_only"}));
  }
  if (const Value* init = config.find("init_lora_weights");
      init != nullptr && init->as_boolean() != true) {
    // Stored values make these two irrelevant. The other methods rewrite the base weights.
    const bool is_moot = !written_by_hand && (init->is("orthogonal") || init->is("eva"));
    if (!init->as_boolean() && !init->is("gaussian") && !is_moot) {
      init->fail_expecting("true, false or gaussian");
    }
    lora.init = init->is("gaussian") ? LoraConfig::Init::gaussian : LoraConfig::Init::random;
  }
  if (lora.lora_bias && (lora.decomposed || lora.init == LoraConfig::Init::gaussian)) {
    config.at("lora_bias").fail("PEFT has no 'lora_bias' with DoRA or with gaussian weights");
  }
  parse_targets(config, lora);

  nlohmann::ordered_json json = {{"peft_type", "LORA"},
                                 {"task_type", "CAUSAL_LM"},
                                 {"r", 8},
                                 {"lora_alpha", 8},
                                 {"target_modules", lora.targets.endings}};
  for (const std::string_view key : modelled_keys()) {
    if (const Value* value = config.find(key)) json[std::string(key)] = formats::to_json(*value);
  }
  json["r"] = lora.rank;
  lora.json = formats::format_json(json);
  return lora;
}

}  // namespace shardsim::models
