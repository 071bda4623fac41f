#include "scenarios/models/change.h"

#include <limits>

#include "scenarios/models/lora_config.h"
#include "scenarios/models/peft_folder.h"
#include "support/formats/document.h"

namespace shardsim::models {
namespace {

using formats::Value;

void require_no_settings(const Value& entry) {
  if (entry.kind() != Value::Kind::null && (!entry.is_map() || !entry.entries().empty())) {
    entry.fail("'" + entry.key() + "' takes no settings; write '" + entry.key() + ": {}'");
  }
}

AddLora parse_add_lora(const Value& entry) {
  if (entry.is_map()) {
    return {std::make_shared<const LoraConfig>(parse_lora_config(entry, /*written_by_hand=*/true))};
  }
  if (!entry.is_scalar() || !std::filesystem::is_directory(entry.existing_path())) {
    entry.fail_expecting("the keys of an adapter_config.json, or the path of an adapter folder");
  }
  const std::filesystem::path folder = entry.existing_path();
  return {std::make_shared<const LoraConfig>(parse_lora_config(
              formats::read_document(folder / adapter_config_file), /*written_by_hand=*/false)),
          folder};
}

SetTrainable parse_names(const Value& entry) {
  SetTrainable change{.trainable = entry.key() == "unfreeze"};
  for (const Value& name : entry.is_scalar() ? std::span(&entry, 1) : entry.items()) {
    change.names.push_back(name.text());
  }
  return change;
}

Edit parse_edit(const Value& entry) {
  entry.allow_only({"parameter", "fill", "rank"});
  constexpr double largest = std::numeric_limits<float>::max();
  const Value* rank = entry.find("rank");
  return {
      entry.at("parameter").text(), static_cast<float>(entry.at("fill").number(-largest, largest)),
      rank != nullptr ? static_cast<int>(rank->integer(0, std::numeric_limits<int>::max())) : 0};
}

}  // namespace

formats::Names change_names() {
  return {"resize_embeddings", "rebuild_head", "add_lora", "merge_lora", "freeze",
          "unfreeze",          "edit"};
}

Change parse_change(const Value& entry) {
  const std::string& key = entry.key();
  const formats::Location location = entry.location();
  if (key == "resize_embeddings") {
    return {ResizeEmbeddings{entry.integer(1, CausalLmSpec::max_width)}, location};
  }
  if (key == "add_lora") return {parse_add_lora(entry), location};
  if (key == "freeze" || key == "unfreeze") return {parse_names(entry), location};
  if (key == "edit") return {parse_edit(entry), location};
  require_no_settings(entry);
  if (key == "rebuild_head") return {RebuildHead{}, location};
  return {MergeLora{}, location};
}

}  // namespace shardsim::models
