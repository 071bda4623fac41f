#pragma once

#include <string>
#include <vector>

#include "engine/config.h"
#include "support/formats/value.h"

namespace shardsim::scenarios {

// Reads the settings of a DeepSpeed configuration. It fills those that are "auto" as Hugging Face's
// Trainer would, and remembers what it has filled or passed over.
class Settings {
 public:
  // `trainer` has maps of the Trainer's arguments, of which the first to have a key counts.
  // `assumed` has values by DeepSpeed's own keys, for those that none of them decides.
  Settings(std::vector<const formats::Value*> trainer, formats::Value assumed, bool written_by_hand)
      : trainer_(std::move(trainer)), assumed_(std::move(assumed)), by_hand_(written_by_hand) {}

  // The Trainer's arguments that may fill a setting.
  static formats::Names trainer_keys();

  // Null where the default applies. A setting that is left out counts as "auto" if the Trainer has
  // an argument for it.
  const formats::Value* find(const formats::Value& map, std::string_view key);
  bool enabled(const formats::Value& map, std::string_view key, bool fallback = false);
  // Not negative.
  double number(const formats::Value& map, std::string_view key, double fallback);
  bool written_by_hand() const { return by_hand_; }
  // Null unless it was given.
  const formats::Value* trainer_argument(std::string_view name);

  // For a setting that would change results. In a user's file it is named in a note, and in a
  // configuration that was written for a scenario it is an error.
  void cannot_model(const formats::Value& setting, std::string_view owner = "");
  // A user's file may be for a newer DeepSpeed, so there only a typo is an error.
  void allow_only(const formats::Value& map, const formats::Names& known);

  const std::vector<std::string>& automatic() const { return automatic_; }
  const std::vector<std::string>& unmodelled() const { return unmodelled_; }
  // Those of the Trainer's arguments that filled nothing.
  std::vector<std::string> unused() const;

 private:
  std::vector<const formats::Value*> trainer_;
  formats::Value assumed_;
  bool by_hand_;
  std::vector<std::string> automatic_;
  std::vector<std::string> unmodelled_;
  std::vector<std::string> used_;
};

// From the whole configuration. Returns the model's type.
DType parse_precision(const formats::Value& config, Settings& settings, PrecisionConfig& precision);

// From `scheduler`, after the optimizer, whose rate it may replace.
void parse_schedule(const formats::Value& section, Settings& settings, EngineConfig& engine);

}  // namespace shardsim::scenarios
