#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/results.h"
#include "harness/observations/history.h"
#include "harness/observations/observation.h"

namespace shardsim::harness {

enum class Verdict { pass, fail, inconclusive };

std::string_view name_of(Verdict verdict);

// How far a run is checked. Errors are the findings of `error`, `collectives` and `buffers`.
enum class Depth {
  values,
  errors,          // As the user asked.
  errors_perforce  // Values could not be checked, so the run cannot pass.
};

struct Step : StepSummary {
  int64_t step = 0;  // A restart rewinds it.
  std::optional<double> reference_loss;
};

struct Evaluation {
  int64_t step = 0;  // The one that would come next.
  double loss = 0;   // The mean over ranks.
};

// A fault stopped the job, or a restart could not use a checkpoint.
struct Stop {
  int64_t step = 0;
  std::vector<int> ranks;
  std::string cause;    // The kind of fault, or "no_checkpoint".
  std::string message;  // The error that the other ranks stopped with.
};

// What only the report of a script has.
struct ScriptDetails {
  std::vector<std::string> arguments;
  std::string logs;  // The folder.
  std::set<std::string> accommodations;
  std::string planned_job;  // As JSON, if that was asked for.
};

// Ranks that meet one edge of the job's geometry.
struct RankGroupRun {
  std::string edge;
  int size = 0;
  std::vector<int> real_ranks;
};

// A smaller job, with every rank real, that did what stand-ins cannot.
struct EquivalentRun {
  Topology topology;
  int hpz = 1;
  std::vector<std::string> covers;
  std::vector<std::string> other_edges;  // The parameters that meet other ones in it.
  std::map<std::string, int64_t> comparisons;
};

struct Report {
  std::string scenario;  // Or the script.
  std::optional<ScriptDetails> script;
  uint64_t seed = 0;
  int dp = 1;
  int hpz = 1;
  std::string target = "engine";
  Depth depth = Depth::values;
  std::vector<int> real_ranks;  // Empty if all were.
  std::vector<RankGroupRun> rank_groups;
  std::optional<EquivalentRun> equivalent;  // Any findings are then its own.
  std::string expected_finding;             // A check's name, if any.
  std::vector<std::string> notes;
  bool is_config_refused = false;  // The results' `undecided` then says why.

  std::string digest;
  std::vector<Step> steps;
  std::vector<Evaluation> evaluations;
  std::vector<std::string> exports;
  std::vector<Stop> stops;
  std::optional<Stop> silent_fault;    // The first fault that only a check can notice.
  std::vector<size_t> unfired_faults;  // As positions in the scenario's list.
  std::set<std::string> situations;
  Results results;
  sim::Traffic traffic;    // Of the training steps.
  int64_t peak_bytes = 0;  // Of the rank that held the most.
  History history;

  double seconds = 0;
  std::string replay;  // The command, if there is one.

  // Unless it is there already.
  void note(const std::string& text);

  // A run is inconclusive if it did nothing, or reached a step that could not be judged.
  Verdict verdict() const;
  // Why it is inconclusive, if it is.
  std::string obstacle() const;
  // Why the findings do not account for the silent fault. Empty if they give its step and rank, or
  // there was none.
  std::string missed_fault() const;
};

// The names that a script's `results.coverage` may have.
std::vector<std::string> coverage_names();

// The format of docs/running.md.
nlohmann::ordered_json to_json(const Report& report);
nlohmann::ordered_json to_json(const Finding& finding);

}  // namespace shardsim::harness
