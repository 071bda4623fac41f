#pragma once

#include <string>
#include <vector>

#include "formats/value.h"
#include "support/text.h"

namespace shardsim::scenarios {

// Reads the settings of a DeepSpeed configuration, and remembers those that were "auto".
class Settings {
 public:
  // Null where the default applies.
  const formats::Value* find(const formats::Value& map, std::string_view key) {
    const formats::Value* value = map.find(key);
    if (value == nullptr || !value->is("auto")) return value;
    automatic_.push_back(map.key().ends_with("16") ? concat(map.key(), ".", key) : value->key());
    return nullptr;
  }

  bool enabled(const formats::Value& map, std::string_view key, bool fallback = false) {
    const formats::Value* value = find(map, key);
    return value != nullptr ? value->boolean() : fallback;
  }

  // Not negative.
  double number(const formats::Value& map, std::string_view key, double fallback) {
    const formats::Value* value = find(map, key);
    return value != nullptr ? value->number(0) : fallback;
  }

  const std::vector<std::string>& automatic() const { return automatic_; }

 private:
  std::vector<std::string> automatic_;
};

}  // namespace shardsim::scenarios
