#pragma once

#include <iosfwd>
#include <string>

#include "harness/report.h"
#include "scenarios/scenario.h"

namespace shardsim::cli {

void print_row(std::ostream& out, std::string_view label, const std::string& text);

// "dp 16 on 2 nodes, hpZ 8, qwZ"
std::string describe_job(const Topology& topology, const EngineConfig& config);

// The rows for its steps, stops, checks, traffic and notes.
void print_results(std::ostream& out, const harness::Report& report);

// "PASS", "FAIL".
std::string upper_case(harness::Verdict verdict);

// Each line, with a final newline.
std::string indented(const std::string& text, int spaces);

// Several lines, of which the first begins with the label.
std::string describe(const harness::Finding& finding, std::string_view label);

// A run's report for a person to read. The verdict comes last.
using Hint = std::function<std::string(const harness::Finding&)>;  // Lines to follow it.
// A script has no `job`.
std::string summarise(const harness::Report& report, const scenarios::Job* job,
                      const Hint& hint_for = {});

nlohmann::ordered_json json_with_causes(const harness::Report& report);

}  // namespace shardsim::cli
