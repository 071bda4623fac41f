#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "harness/targets/python/channel.h"
#include "support/shape.h"

namespace shardsim::harness::python {

// What one rank of a script told between two pauses, besides what an Observer hears.
struct Stretch {
  // Parameters that were saved without their elements.
  struct EmptySave {
    std::string file;
    std::string stack;
    std::vector<std::pair<std::string, Shape>> parameters;
  };
  using NamedGradients = std::map<std::string, std::optional<std::vector<float>>>;

  // Throws std::invalid_argument for a message that is none of these.
  void hear(const Message& message);

  // Where it paused: "engine", "load", "update" (just before one), "step", "plain_step" or "exit".
  std::string event() const { return pause.value("event", "exit"); }

  Json pause = Json::object();
  std::vector<double> losses;
  bool losses_are_divided = false;        // By the number of micro-batches, so that they add up.
  std::vector<NamedGradients> gradients;  // By micro-batch.
  // By parameter: which of its chances to be edited, counted from 1, changed it.
  std::map<std::string, std::set<int>> edits;
  std::vector<Message> uses_after_edits;  // Each says how many such chances came before it.
  bool took_plain_step = false;           // Of an optimizer outside any engine.
  std::set<std::string> lost_writes;      // The lines of gather scopes that did not keep one.
  bool edited_gradients = false;
  bool asked_for_zero3 = false;
  bool saved = false;
  std::vector<Json> engines;  // Those built, each with its stage and any obstacle to the checks.
  int64_t files = 0;
  std::optional<EmptySave> empty_save;  // The first.
  std::vector<std::string> accommodations;
};

}  // namespace shardsim::harness::python
