#pragma once

#include <chrono>
#include <functional>

#include "property_tests/trial.h"

namespace shardsim::fuzz {

struct Failure {
  nlohmann::ordered_json scenario;
  Trial trial;
  bool reproduces = true;
  bool is_minimal = false;  // No simplification of it fails in the same way.
};

// Simplifies the scenario for as long as `run` gives the same symptom, or until the time is up.
Failure shrink(Failure failure, const std::function<Trial(const nlohmann::ordered_json&)>& run,
               std::chrono::duration<double> limit);

// The document of a scenario file, with its configuration inline and its other paths absolute, so
// that it can be changed and written anywhere.
nlohmann::ordered_json self_contained(const std::string& file);

using Simplification = std::function<void(nlohmann::ordered_json&)>;

// Edits of this scenario that each make it smaller, the boldest first. No chain of them is endless.
// They know little of the format, so a result may not be valid.
std::vector<Simplification> simplifications(const nlohmann::ordered_json& scenario);

}  // namespace shardsim::fuzz
