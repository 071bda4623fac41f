#pragma once

#include <algorithm>
#include <array>
#include <set>
#include <string>

#include "harness/report.h"
#include "harness/targets/python/channel.h"

namespace shardsim::harness::python {

// What can be known of a script's values. Each is part of one of a scenario's checks.
enum class ValueCheck { weights, poison, gradients, update, unused, optimizer, saves };

inline constexpr auto value_check_names = std::to_array<std::string_view>(
    {"weights", "poison", "gradients", "update", "unused", "optimizer", "saves"});

struct ScriptReport {
  struct Coverage {
    bool made = false;
    std::string obstacle;  // The first reason for which it was left out.

    bool is_whole() const { return made && obstacle.empty(); }
  };

  void note_made(ValueCheck check) { coverage[static_cast<size_t>(check)].made = true; }
  void note_left_out(ValueCheck check, const std::string& reason) {
    std::string& obstacle = coverage[static_cast<size_t>(check)].obstacle;
    if (obstacle.empty()) obstacle = reason;
  }

  // For training of which no value is seen.
  void note_not_followed(const std::string& reason) {
    for (size_t i = 0; i < static_cast<size_t>(ValueCheck::saves); ++i) {
      note_left_out(static_cast<ValueCheck>(i), reason);
    }
  }

  void note(const std::string& text) {
    if (std::ranges::count(run.notes, text) == 0) run.notes.push_back(text);
  }

  Report run;
  History history;  // Until the run's report takes it.
  std::set<std::string> accommodations;
  std::array<Coverage, value_check_names.size()> coverage;
  std::vector<std::string> arguments;
  std::string logs;  // The folder.
};

// The format of docs/launch.md.
Json to_json(const ScriptReport& report);

}  // namespace shardsim::harness::python
