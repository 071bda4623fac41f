#include "scenarios/settings.h"

#include <algorithm>
#include <array>

#include "support/text.h"

namespace shardsim::scenarios {
namespace {

using formats::Value;

// Each setting, and the Trainer's argument that fills it.
constexpr auto fillers = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"train_micro_batch_size_per_gpu", "per_device_train_batch_size"},
     {"gradient_accumulation_steps", "gradient_accumulation_steps"},
     {"gradient_clipping", "max_grad_norm"},
     {"lr", "learning_rate"},
     {"eps", "adam_epsilon"},
     {"weight_decay", "weight_decay"},
     {"warmup_num_steps", "warmup_steps"},
     {"total_num_steps", "max_steps"},
     {"fp16.enabled", "fp16"},
     {"bf16.enabled", "bf16"}});

std::string name_of(const Value& map, std::string_view key) {
  if (key != "enabled") return std::string(key);
  return concat(map.key() == "bfloat16" ? "bf16" : map.key(), ".", key);
}

}  // namespace

formats::Names Settings::trainer_keys() {
  formats::Names keys{"adam_beta1", "adam_beta2"};
  for (const auto& [setting, argument] : fillers) keys.push_back(argument);
  return keys;
}

const Value* Settings::find(const Value& map, std::string_view key) {
  const Value* value = map.find(key);
  if (value != nullptr && !value->is("auto")) return value;
  const std::string name = name_of(map, key);
  if (value != nullptr && std::ranges::count(automatic_, name) == 0) automatic_.push_back(name);
  for (const auto& [setting, argument] : fillers) {
    if (setting != name) continue;
    if (const Value* given = trainer_argument(argument)) return given;
  }
  return value != nullptr ? assumed_.find(key) : nullptr;
}

bool Settings::enabled(const Value& map, std::string_view key, bool fallback) {
  const Value* value = find(map, key);
  if (value == nullptr) return fallback;
  // DeepSpeed takes these in quotes too.
  if (value->is("true") || value->is("True")) return true;
  return !value->is("false") && !value->is("False") && value->boolean();
}

double Settings::number(const Value& map, std::string_view key, double fallback) {
  const Value* value = find(map, key);
  return value != nullptr ? value->number(0) : fallback;
}

const Value* Settings::trainer_argument(std::string_view name) {
  for (const Value* arguments : trainer_) {
    if (const Value* given = arguments->find(name)) {
      used_.emplace_back(name);
      return given;
    }
  }
  return nullptr;
}

void Settings::cannot_model(const Value& setting, std::string_view owner) {
  if (by_hand_) setting.fail_unsupported();
  unmodelled_.push_back(
      concat(owner, setting.key(), setting.is_scalar() ? ": " + setting.text() : ""));
}

void Settings::allow_only(const Value& map, const formats::Names& known) {
  if (by_hand_) return map.allow_only(known);
  map.refuse_typos_of(known);
  for (const Value& entry : map.entries()) {
    if (std::ranges::count(known, entry.key()) == 0) cannot_model(entry);
  }
}

std::vector<std::string> Settings::unused() const {
  std::vector<std::string> names;
  for (const Value* arguments : trainer_) {
    for (const Value& entry : arguments->entries()) {
      if (std::ranges::count(used_, entry.key()) == 0) names.push_back(entry.key());
    }
  }
  return names;
}

}  // namespace shardsim::scenarios
