// A scenario's `faults`.
#pragma once

#include <string>
#include <vector>

#include "sim/faults/fault.h"
#include "support/formats/value.h"

namespace shardsim::scenarios {

struct Faults {
  std::vector<sim::Fault> list;
  std::vector<formats::Location> locations;
};

// The names that `at` may have.
formats::Names fault_places();

// `dp` is that of the program's largest job. Ranks are taken modulo `wrap`, if it is given.
Faults parse_faults(const formats::Value& faults, int dp, std::optional<int> wrap);

// As a scenario would have it: "{kind: crash, rank: 3, at: 17}".
std::string format_fault(const sim::Fault& fault);

}  // namespace shardsim::scenarios
