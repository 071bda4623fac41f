#include "scenarios/models/lora_spec.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "support/formats/document.h"
#include "support/formats/regex.h"
#include "support/text.h"

namespace shardsim::models {
namespace {

using formats::InputError;
using Kind = LmModule::Kind;

// The module's path, and those of the containers above it.
std::vector<std::string> lineage_of(const LmModule& module) {
  std::vector<std::string> paths;
  for (size_t end = module.path.size(); end != std::string::npos;
       end = module.path.rfind('.', end - 1)) {
    paths.push_back(module.path.substr(0, end));
  }
  return paths;
}

// The first part of a dotted path that is a number and has more below it, or nothing.
std::string first_number_in(const std::string& path) {
  static const formats::Regex number(R"(\.([0-9]+)\.)");
  const std::vector<std::string> match = number.find(path);
  return match.empty() ? "" : match[1];
}

bool ends_in_whole(const std::string& path, const std::string& name) {
  return ModuleSelector{.endings = {name}}.selects(path);
}

class Attachment {
 public:
  Attachment(const CausalLmSpec& spec, const LoraConfig& config) : spec_(spec), config_(config) {}

  std::vector<ParameterSpec> parameters() {
    for (const LmModule& module : spec_.modules) {
      const bool shares_copy =
          ties_copies() && (module.path == embedding_path || module.path == head_path);
      const bool saved = is_saved(module) || (shares_copy && module.path == embedding_path);
      const bool adapted = !saved && is_target(module);
      add_own(module, adapted);
      if (adapted) {
        add_adapter(module);
      } else if (shares_copy && module.path == head_path) {
        tie_to_copy();
      } else if (saved) {
        add_copies(module);
      }
    }
    if (adapters_ == 0) {
      const bool narrowed = !config_.layers.empty() || !config_.modules_to_save.empty() ||
                            config_.excluded.pattern || !config_.excluded.endings.empty();
      fail(concat(
          "'target_modules' matches no module",
          narrowed
              ? " that is left after 'layers_to_transform', 'exclude_modules' and 'modules_to_save'"
              : "",
          "; those that can take an adapter are ", join(adaptable_names())));
    }
    return std::move(list_);
  }

  std::vector<std::string> notes() const {
    std::vector<std::string> unmatched;
    if (!config_.unknown_keys.empty()) {
      unmatched.push_back("LoRA's settings that are not known, and may change results: " +
                          join(config_.unknown_keys));
    }
    for (const auto* names : {&config_.targets.endings, &config_.modules_to_save}) {
      for (const std::string& name : *names) {
        if (!matched_.contains(name)) {
          unmatched.push_back(concat("LoRA's '", name, "' matches no module"));
        }
      }
    }
    return unmatched;
  }

  // A module to save is spelled out where releases of PEFT would read its name differently.
  std::string json_for_any_peft() const {
    std::vector<std::string> names;
    for (const std::string& name : config_.modules_to_save) {
      std::set<std::string> paths;
      bool is_ambiguous = false;
      for (const LmModule& module : spec_.modules) {
        for (const std::string& path : lineage_of(module)) {
          if (saves(name, path)) paths.insert(path);
          is_ambiguous = is_ambiguous || path.ends_with(name) != ends_in_whole(path, name);
        }
      }
      if (!is_ambiguous) paths = {name};
      names.insert(names.end(), paths.begin(), paths.end());
    }
    auto json = nlohmann::ordered_json::parse(config_.json);
    if (names != config_.modules_to_save) json["modules_to_save"] = names;
    return formats::format_json(json);
  }

 private:
  bool saves(const std::string& name, const std::string& path) const {
    return config_.saves_by_whole_names ? ends_in_whole(path, name) : path.ends_with(name);
  }

  bool is_saved(const LmModule& module) {
    for (const std::string& ending : config_.targets.endings) {
      for (const std::string& path : module.fused_from) {
        if (path.ends_with("." + ending)) matched_.insert(ending);
      }
    }
    bool saved = false;
    for (const std::string& path : lineage_of(module)) {
      for (const std::string& ending : config_.modules_to_save) {
        if (!saves(ending, path)) continue;
        matched_.insert(ending);
        saved = true;
      }
      for (const std::string& ending : config_.targets.endings) {
        if (ends_in_whole(path, ending)) matched_.insert(ending);
      }
    }
    return saved;
  }

  bool is_target(const LmModule& module) const {
    if (config_.all_linear) {
      return module.kind == Kind::linear && module.path != head_path &&
             !config_.excluded.selects(module.path);
    }
    if (!module.fused_from.empty()) return is_fused_target(module);
    bool selected = false;
    for (const std::string& path : lineage_of(module)) {
      if (!config_.targets.selects(path) || config_.excluded.selects(path) ||
          !is_in_chosen_layer(path)) {
        continue;
      }
      if (path != module.path || module.kind == Kind::norm) {
        fail(concat("'target_modules' matches '", path,
                    "', which is neither a linear layer nor an embedding"));
      }
      selected = true;
    }
    return selected;
  }

  bool is_fused_target(const LmModule& module) const {
    const int64_t chosen = std::ranges::count_if(module.fused_from, [&](const std::string& path) {
      return config_.targets.selects(path) && is_in_chosen_layer(path);
    });
    if (chosen == 0 || chosen == std::ssize(module.fused_from)) return chosen > 0;
    fail(concat("PEFT needs all or none of the matrices that are fused into '", module.path,
                "' as targets: ", join(module.fused_from)));
  }

  bool is_in_chosen_layer(const std::string& path) const {
    return config_.layers.empty() || std::ranges::count(config_.targets.endings, path) > 0 ||
           std::ranges::any_of(config_.layers, [&](int64_t layer) {
             return first_number_in(path) == std::to_string(layer);
           });
  }

  void add_own(const LmModule& module, bool adapted) {
    using Bias = LoraConfig::Bias;
    for (const int position : {module.weight, module.bias}) {
      if (position < 0 || !is_within(spec_.parameters[position].name, module.path)) continue;
      ParameterSpec& own = list_.emplace_back(spec_.parameters[position]);
      const bool trains = position == module.bias && (config_.bias == Bias::all ||
                                                      (config_.bias == Bias::lora_only && adapted));
      own.frozen_by_lora = std::exchange(own.trainable, trains);
      // PEFT stores an adapted embedding or head with its adapter.
      own.in_adapter =
          trains || (adapted && (module.kind == Kind::embedding || module.path == head_path));
    }
  }

  void add_copies(const LmModule& module) {
    for (const auto& [position, leaf] :
         {std::pair(module.weight, ".weight"), {module.bias, ".bias"}}) {
      if (position < 0) continue;
      const ParameterSpec& original = spec_.parameters[position];
      list_.push_back({.name = concat(module.path, copy_infix, leaf),
                       .shape = original.shape,
                       .dtype = original.dtype,
                       .in_adapter = true});
    }
  }

  // To save either end of a tie then saves the embedding, and ties the head to that copy.
  bool ties_copies() const {
    const auto is_an_end = [](const std::string& name) {
      return ends_in_whole(std::string(embedding_path), name) || name == head_path;
    };
    return config_.ensure_weight_tying && spec_.tied() &&
           std::ranges::any_of(config_.modules_to_save, is_an_end);
  }

  void tie_to_copy() {
    const int copy = Positions(list_)(concat(embedding_path, copy_infix, ".weight"));
    list_[copy].aliases.push_back(concat(head_path, copy_infix, ".weight"));
  }

  void add_adapter(const LmModule& module) {
    const bool is_embedding = module.kind == Kind::embedding;
    if (config_.ensure_weight_tying && spec_.tied() && (is_embedding || module.path == head_path)) {
      fail(concat("with 'ensure_weight_tying', PEFT makes the adapters of ", embedding_path,
                  " and ", head_path,
                  " share memory, and sharding would untie them; leave it out, or put them in "
                  "'modules_to_save'"));
    }
    if (is_embedding && config_.lora_bias) fail("PEFT has no 'lora_bias' for an embedding");
    const Shape& whole = spec_.parameters[module.weight].shape;
    const std::span<const int64_t> shape = std::span(whole).last(2);
    const int64_t in = shape[is_embedding || module.transposed ? 0 : 1];
    const int64_t out = shape[is_embedding || module.transposed ? 1 : 0];
    const int64_t stacked = whole.size() == 3 ? whole[0] * std::ssize(module.fused_from) : 1;
    const int64_t rank = stacked * config_.rank_of(module.path);
    const auto add = [&](const char* name, Shape of) {
      list_.push_back({.name = module.path + name, .shape = std::move(of), .in_adapter = true});
    };
    add(is_embedding ? ".lora_embedding_A" : ".lora_A.weight", {rank, in});
    add(is_embedding ? ".lora_embedding_B" : ".lora_B.weight", {out, rank});
    if (config_.lora_bias) add(".lora_B.bias", {out});
    if (config_.decomposed) add(".lora_magnitude_vector", {out});
    ++adapters_;
  }

  std::set<std::string> adaptable_names() const {
    std::set<std::string> names;
    for (const LmModule& module : spec_.modules) {
      if (module.kind != Kind::norm) names.insert(module.path.substr(module.path.rfind('.') + 1));
    }
    return names;
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError(config_.targets_location, cause);
  }

  const CausalLmSpec& spec_;
  const LoraConfig& config_;
  std::vector<ParameterSpec> list_;
  std::set<std::string> matched_;
  int adapters_ = 0;
};

}  // namespace

std::vector<std::string> attach_lora(CausalLmSpec& spec, const LoraConfig& config) {
  Attachment attachment(spec, config);
  spec.parameters = attachment.parameters();
  auto attached = std::make_shared<LoraConfig>(config);
  attached->json = attachment.json_for_any_peft();
  spec.lora = std::move(attached);
  link_modules(spec);
  return attachment.notes();
}

void link_modules(CausalLmSpec& spec) {
  const Positions position_of(spec.parameters);
  for (LmModule& module : spec.modules) {
    const auto find = [&](std::string_view name, std::string_view otherwise = {}) {
      const int position = position_of(concat(module.path, name));
      return position >= 0 || otherwise.empty() ? position
                                                : position_of(concat(module.path, otherwise));
    };
    module.weight = find(concat(copy_infix, ".weight"), ".weight");
    if (module.weight < 0) module.weight = find("");  // A tensor that stands for a module.
    module.bias = find(concat(copy_infix, ".bias"), ".bias");
    module.adapter.reset();
    if (const int a = find(".lora_A.weight", ".lora_embedding_A"); a >= 0) {
      module.adapter = {.a = a,
                        .b = find(".lora_B.weight", ".lora_embedding_B"),
                        .bias = find(".lora_B.bias"),
                        .magnitude = find(".lora_magnitude_vector"),
                        .scaling = spec.lora->scaling_of(module.path),
                        .dropout = spec.lora->dropout};
    }
  }
}

std::string without_peft_wrappers(std::string name) {
  constexpr std::string_view prefix = "base_model.model.";
  if (name.starts_with(prefix)) name.erase(0, prefix.size());
  name += '.';
  for (const std::string_view part : {".base_layer.", ".original_module.", ".default."}) {
    if (const size_t at = name.find(part); at != std::string::npos) name.erase(at, part.size() - 1);
  }
  name.pop_back();
  if (name.ends_with(".lora_magnitude_vector.weight")) name.erase(name.rfind('.'));
  return name;
}

}  // namespace shardsim::models
