#include "scenarios/models/peft_folder.h"

#include <nlohmann/json.hpp>

#include "scenarios/models/lora_spec.h"
#include "scenarios/models/model_spec.h"
#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::models {
namespace {

namespace fs = std::filesystem;
using formats::InputError;
using formats::StoredTensor;

bool is_added(const std::string& name) {
  return name.find(".lora_") != std::string::npos || name.find(copy_infix) != std::string::npos;
}

std::string name_of_copy(std::string name) {
  return name.insert(std::min(name.rfind('.'), name.size()), copy_infix);
}

// Nothing for the original of a saved module, whose name in the file is taken by the copy.
std::optional<std::string> name_in_file(std::string name, const Positions& position_of) {
  if (const size_t at = name.find(copy_infix); at != std::string::npos) {
    name.erase(at, copy_infix.size());
  } else if (!is_added(name)) {
    if (position_of(name_of_copy(name)) >= 0) return std::nullopt;
    const std::string path = name.substr(0, name.rfind('.'));
    if (position_of(path + ".lora_A.weight") >= 0 || position_of(path + ".lora_embedding_A") >= 0) {
      name.insert(path.size(), ".base_layer");
    }
  }
  return "base_model.model." + name;
}

int position_for(const std::string& name_in_file, const Positions& position_of) {
  const std::string name = without_peft_wrappers(name_in_file);
  const int copy = position_of(name_of_copy(name));
  return copy >= 0 && name_in_file.find(".original_module.") == std::string::npos
             ? copy
             : position_of(name);
}

void require_shape(const StoredTensor& tensor, const ParameterSpec& parameter, int64_t vocabulary) {
  if (tensor.shape == parameter.shape) return;
  std::string advice;
  if (tensor.shape == Shape{0}) {
    advice = "; the adapter was saved without gathering its sharded parameters";
  } else if (parameter.shape[0] == vocabulary && !tensor.shape.empty() &&
             tensor.shape[0] != vocabulary) {
    advice = concat("; if it is for a resized model, put 'resize_embeddings: ", tensor.shape[0],
                    "' first");
  }
  throw InputError({tensor.file},
                   concat("'", tensor.name, "' is ", format_shape(tensor.shape),
                          ", but the model calls for ", format_shape(parameter.shape), advice));
}

}  // namespace

AdapterBase::AdapterBase(CausalLmSpec spec, uint64_t seed)
    : spec_(std::move(spec)),
      position_of_(spec_.parameters),
      weights_(initial_weights(spec_, seed)) {}

bool AdapterBase::holds(const ParameterSpec& parameter, std::span<const float> values) const {
  const auto rounded = [&](float value) { return round_to(parameter.dtype, value); };
  return std::ranges::all_of(parameter.names(), [&](const std::string& name) {
    const int position = position_of_(name);
    return position >= 0 && std::ranges::equal(values, weights_[position], {}, rounded);
  });
}

FolderLayout AdapterBase::layout(const CausalLmSpec& live, std::vector<bool> differs,
                                 const fs::path& folder) const {
  auto config = nlohmann::ordered_json::parse(live.lora->json);
  config["base_model_name_or_path"] = nullptr;
  if (!spec_.stored.empty()) config["base_model_name_or_path"] = fs::canonical(spec_.source_folder);

  const LmModule& embedding = live.modules.front();
  const LmModule& head = live.modules.back();
  const bool head_is_copy = is_added(live.parameters[head.weight].name);
  // PEFT cannot load this setting where it has nothing to tie.
  if (!head_is_copy || head.weight != embedding.weight) config.erase("ensure_weight_tying");
  // In a tied base, PEFT would write both weights into one tensor. A module to save is its own.
  if (spec_.tied() && !live.tied() && !head_is_copy) {
    if (!head.adapter) {
      config["modules_to_save"].push_back(head_path);
      differs[head.weight] = true;
    } else if (differs[head.weight] || differs[0]) {
      throw InputError({folder},
                       "an adapter cannot give a tied base a head of its own, and adapt it too; "
                       "'export' the model just before 'add_lora'");
    }
  }
  if (!spec_.tied() && head_is_copy && head.weight == embedding.weight) {
    config["modules_to_save"].push_back(head_path);
  }

  const Positions position_of(live.parameters);

  FolderLayout layout{adapter_config_file, formats::format_json(config), adapter_weights_file};
  for (int position = 0; position < std::ssize(live.parameters); ++position) {
    if (!live.parameters[position].in_adapter && !differs[position]) continue;
    for (const std::string& name : live.parameters[position].names()) {
      if (const auto stored = name_in_file(name, position_of)) {
        layout.tensors.push_back({*stored, position});
      }
    }
  }
  return layout;
}

std::vector<std::optional<StoredTensor>> locate_adapter_weights(const fs::path& folder,
                                                                const CausalLmSpec& spec) {
  const fs::path file = folder / adapter_weights_file;
  if (!fs::exists(file) && fs::exists(folder / "adapter_model.bin")) {
    throw InputError({folder},
                     concat("has adapter_model.bin, a pickle, in place of ", adapter_weights_file,
                            "; save it again with safe_serialization=True"));
  }
  std::vector<StoredTensor> tensors = formats::list_safetensors(file);
  // First, because that cause explains any other that the file may have.
  std::ranges::stable_partition(
      tensors, [](const StoredTensor& tensor) { return tensor.shape == Shape{0}; });

  const Positions position_of(spec.parameters);
  std::vector<std::optional<StoredTensor>> located(spec.parameters.size());
  for (const StoredTensor& tensor : tensors) {
    const int position = position_for(tensor.name, position_of);
    if (position < 0) {
      throw InputError({file}, concat("holds '", tensor.name, "', for which this model and ",
                                      adapter_config_file, " have no place"));
    }
    require_shape(tensor, spec.parameters[position], spec.vocabulary);
    if (!located[position]) located[position] = tensor;
  }
  for (size_t i = 0; i < located.size(); ++i) {
    const std::string& name = spec.parameters[i].name;
    if (!located[i] && is_added(name)) {
      throw InputError({file}, concat("has no '", *name_in_file(name, position_of), "', which ",
                                      adapter_config_file, " calls for"));
    }
  }
  return located;
}

}  // namespace shardsim::models
