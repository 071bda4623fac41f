// PEFT's adapter_config.json.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/formats/regex.h"
#include "support/formats/value.h"

namespace shardsim::models {

// A user's regular expression for a module's whole path. Both functions throw InputError.
class ModulePattern {
 public:
  ModulePattern(const formats::Value& where, const std::string& pattern);

  bool matches(const std::string& path) const;

 private:
  formats::Location where_;
  formats::Regex regex_;
};

// A pattern, or a list of paths and dotted endings.
struct ModuleSelector {
  std::optional<ModulePattern> pattern;
  std::vector<std::string> endings;

  bool selects(const std::string& path) const;
};

struct LoraConfig {
  enum class Init { zero_product, random, gaussian };
  enum class Bias { none, all, lora_only };

  int64_t rank = 8;
  double alpha = 8;
  // The first that matches a module's path replaces the default.
  std::vector<std::pair<ModulePattern, int64_t>> rank_patterns;
  std::vector<std::pair<ModulePattern, double>> alpha_patterns;
  double dropout = 0;
  bool rank_stabilised = false;
  bool decomposed = false;  // DoRA.
  bool lora_bias = false;
  Bias bias = Bias::none;
  Init init = Init::zero_product;

  ModuleSelector targets;
  bool all_linear = false;  // In place of `targets`: every linear layer but the head.
  ModuleSelector excluded;
  std::vector<int64_t> layers;  // Empty means all.
  std::vector<std::string> modules_to_save;
  // Before PEFT 0.22 they are plain endings, so that "norm" is also "input_layernorm".
  bool saves_by_whole_names = false;
  bool ensure_weight_tying = false;

  std::vector<std::string> unknown_keys;  // Those that are set.
  std::string json;  // The settings that were read, for parse_lora_config or for PEFT.
  formats::Location targets_location;

  int64_t rank_of(const std::string& path) const;
  double scaling_of(const std::string& path) const;
};

// An unknown key is an error only if the settings were `written_by_hand`.
LoraConfig parse_lora_config(const formats::Value& config, bool written_by_hand);

}  // namespace shardsim::models
