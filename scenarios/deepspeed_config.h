#pragma once

#include <string>
#include <vector>

#include "engine/config.h"
#include "formats/value.h"

namespace shardsim::scenarios {

inline constexpr std::string_view unmodelled_note = "settings that are not modelled: ";

struct TrainingConfig {
  EngineConfig engine;  // Its hpZ is as stated, and is not yet checked against any dp.
  int64_t micro_batch_size = 1;
  DType dtype = DType::f32;      // Of the model.
  std::string zero_json = "{}";  // `zero_optimization`, as it was written.
  formats::Location hpz_location;
  std::vector<std::string> notes;  // What was assumed or ignored.
};

// The top-level keys that have an effect.
formats::Names modelled_config_keys();

// Reads a DeepSpeed configuration for a job of `dp` ranks. A setting that would change results and
// is not modelled is an InputError. So is an unknown top-level key, which DeepSpeed would ignore,
// but only if the configuration was `written_by_hand` for this scenario.
TrainingConfig parse_deepspeed_config(const formats::Value& config, int dp, bool written_by_hand);

}  // namespace shardsim::scenarios
