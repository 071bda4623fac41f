#pragma once

#include <string>

#include "scenarios/report.h"
#include "scenarios/scenario.h"

namespace shardsim::cli {

// A run's report for a person to read. The verdict comes last.
std::string summarise(const scenarios::Scenario& scenario, const scenarios::Report& report,
                      const std::string& replay_command, double seconds);

}  // namespace shardsim::cli
