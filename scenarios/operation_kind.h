#pragma once

#include "scenarios/argument.h"
#include "scenarios/program.h"

namespace shardsim::scenarios {

// An item of a program, as its kind's argument has accepted it.
struct ProgramItem {
  const formats::Value& value;  // For its line.
  const Json& argument;
  const Timeline& timeline;  // Up to here.
  const Fitting& fitting;
  std::vector<std::string>& notes;

  const Job& job() const { return timeline.job(); }
  void note(const std::string& text) const {
    notes.push_back("line " + std::to_string(value.location().line) + ": " + text);
  }
};

// Each file of operations/ describes one.
struct OperationKind {
  std::string_view name;
  std::string_view about;  // For editors.
  Argument argument;
  // Throws InputError if the item does not suit the job.
  Operation (*parse)(const ProgramItem&) = nullptr;

  // The rest is for a change of the model.
  bool changes_only_values = false;
  // How often it is drawn here, beside the other changes.
  int (*weight)(const Sampler&) = [](const Sampler&) { return 0; };
  std::string_view opposite;  // Takes half of those draws.
};

// Those that scenarios/CMakeLists.txt lists.
const std::vector<OperationKind>& operation_kinds();

// The description of an item of a program. Throws InputError.
const OperationKind& kind_of(const formats::Value& item);

}  // namespace shardsim::scenarios
